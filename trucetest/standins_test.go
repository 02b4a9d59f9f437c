package trucetest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

func TestStandInsAndLag(t *testing.T) {
	t.Parallel()
	own := &trucetest.Cluster{StandIns: true, Lag: time.Hour}
	t.Cleanup(own.Stop)
	env := own.Env(t)
	env.Timeout = 2 * time.Minute
	watcher, err := client.NewWithWatch(env.Config, client.Options{})
	must(t, err)
	watch, err := watcher.Watch(t.Context(), &appsv1.StatefulSetList{})
	must(t, err)
	defer watch.Stop()

	meta, labels := metav1.ObjectMeta{Name: "a"}, map[string]string{"app": "a"}
	pod := corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}
	set := &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}},
	}}
	pod.RestartPolicy = corev1.RestartPolicyNever
	job := &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}}}
	env.Create(set, job)

	member, claim := &corev1.Pod{}, &corev1.PersistentVolumeClaim{}
	env.Eventually(func() error {
		for name, obj := range map[string]client.Object{"a-0": member, "a-a-0": claim} {
			if err := env.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: name}, obj); err != nil {
				return err
			}
		}
		must(t, env.Client.Get(t.Context(), client.ObjectKeyFromObject(set), set))
		must(t, env.Client.Get(t.Context(), client.ObjectKeyFromObject(job), job))
		if set.Status.ReadyReplicas != 1 || job.Status.CompletionTime == nil || claim.Status.Phase != corev1.ClaimBound || !strings.HasPrefix(member.Status.PodIP, "127.") {
			return fmt.Errorf("got %+v, %+v, %+v and %+v", set.Status, job.Status, claim.Status, member.Status)
		}
		return nil
	})
	must(t, env.Client.Delete(t.Context(), set))
	must(t, env.Client.Delete(t.Context(), claim))
	env.Eventually(func() error {
		if env.Client.Get(t.Context(), client.ObjectKeyFromObject(claim), claim) == nil {
			return fmt.Errorf("the claim is still there, with %q", claim.Finalizers)
		}
		return nil
	})
	select {
	case event := <-watch.ResultChan():
		t.Errorf("got an event through an hour's lag: %v", event.Type)
	default:
	}
}
