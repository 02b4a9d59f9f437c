package proxy_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/trucetest"
)

// adapters give a rig whose program writes through each front end of package resolve.
var adapters = map[string]func(t *testing.T) *rig{
	"proxy": func(t *testing.T) *rig { return newRig(t, proxy.MergeUpdates) },
	"clientset": func(t *testing.T) *rig {
		env := cluster.Env(t)
		tracker, err := truce.NewTracker(env.Config, truce.MergeClientsetUpdates())
		must(t, err)
		return &rig{Env: env, t: t, program: connect(t, tracker.Config(env.Config))}
	},
	"library": func(t *testing.T) *rig {
		env := cluster.Env(t)
		env.Config.UserAgent = "operator"
		options := env.ManagerOptions()
		options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Pod{}, &appsv1.StatefulSet{}}}
		mgr, err := truce.NewManager(env.Config, options, truce.MergeFor((&rig{Env: env}).blank(), &corev1.Pod{}, &appsv1.StatefulSet{}))
		must(t, err)
		env.Start(mgr)
		return &rig{Env: env, t: t, program: withoutWatch{Client: mgr.GetClient()}}
	},
}

type withoutWatch struct {
	client.Client
	watcher
}

type watcher interface {
	Watch(context.Context, client.ObjectList, ...client.ListOption) (watch.Interface, error)
}

func (r *rig) update(w client.Object, opts ...client.UpdateOption) error {
	return r.program.Update(r.t.Context(), w, opts...)
}

// overtaken returns a copy of the Widget that the rival's patch has made stale.
func (r *rig) overtaken(patch string) *unstructured.Unstructured {
	w := r.widget()
	r.edit(patch)
	return w
}

// merged returns a copy that has been merged past a label.
func (r *rig) merged() *unstructured.Unstructured {
	w := set(r.overtaken(label), "spec.size", "L")
	must(r.t, r.update(w))
	return w
}

func (r *rig) editStatus(status string) {
	must(r.t, r.Client.Status().Patch(r.t.Context(), r.blank(), mergePatch(`{"status": `+status+`}`), client.FieldOwner("agent")))
}

func (r *rig) jsonPatch(w client.Object, format string, args ...any) error {
	return r.program.Patch(r.t.Context(), w, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, format, args...)))
}

// mergedPod returns a Pod that has been merged past a label.
func (r *rig) mergedPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "p"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
	must(r.t, r.program.Create(r.t.Context(), pod))
	must(r.t, r.Client.Patch(r.t.Context(), pod.DeepCopy(), mergePatch(label)))
	pod.Spec.Containers[0].Image = "b"
	must(r.t, r.update(pod))
	return pod
}

func (r *rig) evict(pod *corev1.Pod, options *metav1.DeleteOptions) error {
	return r.program.SubResource("eviction").Create(r.t.Context(), pod, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: options})
}

// denyWithConflict has a webhook pass on a conflict of its own, for each update of the size to XXL.
func (r *rig) denyWithConflict() {
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		if strings.Contains(string(req.Object.Raw), "XXL") {
			return admission.Errored(http.StatusConflict, errors.New(modified))
		}
		return admission.Allowed("")
	})})
	r.t.Cleanup(server.Close)
	hook := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}, Webhooks: []admissionv1.MutatingWebhook{{
		Name: "size.test.example", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.Namespace}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.OperationAll},
			Rule:       admissionv1.Rule{APIGroups: []string{"test.example"}, APIVersions: []string{"v1"}, Resources: []string{"widgets"}},
		}},
	}}}
	r.Create(hook)
	r.t.Cleanup(func() { must(r.t, r.Client.Delete(context.WithoutCancel(r.t.Context()), hook)) })
	r.Eventually(func() error {
		if err := r.Client.Create(r.t.Context(), set(r.blank(), "spec.size", "XXL"), client.DryRunAll); !apierrors.IsConflict(err) {
			return errors.New("the webhook is not in force")
		}
		return nil
	})
}

// TestTheAdaptersAgree is the one table of conflict cases.
func TestTheAdaptersAgree(t *testing.T) {
	const unexplained = "the server's own 409"
	const team = "metadata.labels.team"
	condition := func(name string) any { return map[string]any{"type": name, "status": "True"} }
	cases := []struct {
		name  string
		write func(r *rig) error
		// rule is "" if the write succeeds.
		rule   string
		stored map[string]any
	}{
		{"a spec passes a label", func(r *rig) error {
			return r.update(set(r.overtaken(label), "spec.size", "L"))
		}, "", map[string]any{"spec.size": "L", team: "payments"}},
		{"a status stops at a spec", func(r *rig) error {
			return r.program.Status().Update(r.t.Context(), set(r.overtaken(`{"spec": {"color": "blue"}}`), "status.phase", "Up"))
		}, "spec-changed", map[string]any{"status": nil}},
		{"an annotation is a lock", func(r *rig) error {
			return r.update(set(r.overtaken(label), "metadata.annotations.claim", "mine"))
		}, "writes-labels", map[string]any{"metadata.annotations": nil}},
		{"a recreated object is another", func(r *rig) error {
			w := r.widget()
			must(r.t, r.Client.Delete(r.t.Context(), r.blank()))
			r.Create(r.blank())
			return r.update(set(w, "spec.size", "L"))
		}, "recreated", map[string]any{"spec": nil}},
		{"a locked patch is never merged", func(r *rig) error {
			w := r.overtaken(label)
			return r.program.Patch(r.t.Context(), w, client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{}))
		}, "precondition", nil},
		{"a merge does not defeat a later lock", func(r *rig) error {
			return r.update(set(r.merged(), "metadata.annotations.claim", "mine"))
		}, "writes-labels", map[string]any{"metadata.annotations": nil}},

		{"a rollout stops at fewer ready replicas", func(r *rig) error {
			r.widget()
			r.editStatus(`{"readyReplicas": 3}`)
			w := r.read(r.program)
			r.editStatus(`{"readyReplicas": 1}`)
			return r.update(set(w, "spec.color", "blue"))
		}, "lost-readiness", map[string]any{"spec.color": "red"}},
		{"a rollout passes more ready replicas", func(r *rig) error {
			w := r.widget()
			r.editStatus(`{"readyReplicas": 3}`)
			return r.update(set(w, "spec.color", "blue"))
		}, "", map[string]any{"spec.color": "blue"}},
		{"a counter that falls to zero has an author", func(r *rig) error {
			r.widget()
			r.editStatus(`{"active": 1, "phase": "Up"}`)
			w := r.read(r.program)
			r.editStatus(`{"active": null}`)
			return r.update(set(w, "spec.color", "blue"))
		}, "", map[string]any{"spec.color": "blue", "status.active": nil}},
		{"our order of conditions is kept", func(r *rig) error {
			r.widget()
			r.editStatus(`{"conditions": [{"type": "A", "status": "True"}, {"type": "B", "status": "True"}]}`)
			w := set(r.read(r.program), "status.conditions", []any{condition("B"), condition("A")})
			r.edit(label)
			err := r.program.Status().Update(r.t.Context(), w)
			if got := fmt.Sprint(r.read(r.Client).Object["status"]); got != "map[conditions:[map[status:True type:B] map[status:True type:A]]]" {
				r.t.Errorf("stored %s", got)
			}
			return err
		}, "", nil},
		{"a StatefulSet's claims and odd bytes are no change", func(r *rig) error {
			const latin1 = "caf\xe9"
			pods := map[string]string{"app": "db"}
			s := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "db"}, Spec: appsv1.StatefulSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pods},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pods}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a", Args: []string{latin1}}}}},
				VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
				}}},
			}}
			must(r.t, r.program.Create(r.t.Context(), s))
			must(r.t, trucetest.Edit(r.Env, s, func(s *appsv1.StatefulSet) { s.Labels = map[string]string{"team": "payments"} }))
			s.Spec.Replicas = new(int32(3))
			err := r.update(s)
			must(r.t, r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(s), s))
			if args := s.Spec.Template.Spec.Containers[0].Args; args[0] != latin1 || *s.Spec.Replicas != 3 || s.Labels["team"] == "" {
				r.t.Errorf("stored %+q, %d replicas and %v", args, *s.Spec.Replicas, s.Labels)
			}
			return err
		}, "", nil},

		{"a webhook's 409 is passed on, even if the version is stale", func(r *rig) error {
			r.denyWithConflict()
			w := r.overtaken(label)
			r.ResetRequests()
			defer r.AtMost(1, trucetest.Match{Verbs: trucetest.Reads | trucetest.Writes})
			return r.update(set(w, "spec.size", "XXL"))
		}, unexplained, map[string]any{"spec.size": nil}},
		{"a dry run is merged, as the real write would be", func(r *rig) error {
			return r.update(set(r.overtaken(label), "spec.size", "L"), client.DryRunAll)
		}, "", map[string]any{"spec.size": nil}},
		{"a merged dry run does not defeat a later lock", func(r *rig) error {
			w := set(r.overtaken(label), "spec.size", "L")
			must(r.t, r.update(w, client.DryRunAll))
			return r.update(set(w, "metadata.annotations.claim", "mine"))
		}, "writes-labels", map[string]any{"metadata.annotations": nil}},
		{"a JSON patch of metadata with a version is a lock", func(r *rig) error {
			w := r.merged()
			return r.jsonPatch(w, `[{"op": "replace", "path": "/metadata", "value": {"name": "w", "resourceVersion": %q}}]`, w.GetResourceVersion())
		}, "precondition", map[string]any{team: "payments"}},
		{"a JSON patch of metadata without one is not", func(r *rig) error {
			pod := r.mergedPod()
			return r.jsonPatch(pod, `[{"op": "replace", "path": "/metadata", "value": {"name": "p", "namespace": %q, "uid": %q}}]`, r.Namespace, pod.UID)
		}, "", nil},
		{"an eviction's precondition is a lock", func(r *rig) error {
			pod := r.mergedPod()
			return r.evict(pod, &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &pod.ResourceVersion}})
		}, "precondition", nil},
		{"an eviction's dry run is no write", func(r *rig) error {
			pod := r.mergedPod()
			must(r.t, r.evict(pod, &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
			must(r.t, r.program.Get(r.t.Context(), client.ObjectKeyFromObject(pod), pod))
			must(r.t, r.Client.Patch(r.t.Context(), pod.DeepCopy(), mergePatch(`{"metadata": {"labels": {"more": "yes"}}}`)))
			pod.Spec.Containers[0].Image = "c"
			return r.update(pod)
		}, "", nil},
		{"a compacted base is found just before the next write", func(r *rig) error {
			r.Create(set(r.blank(), "spec.color", "red"))
			w := r.read(r.Client)
			r.edit(label)
			r.FailRequest(trucetest.Match{Verbs: trucetest.List}, http.StatusGone)
			return r.update(set(w, "spec.size", "L"))
		}, "", map[string]any{"spec.size": "L", team: "payments"}},
	}
	for _, tc := range cases {
		for name, start := range adapters {
			t.Run(tc.name+" in the "+name, func(t *testing.T) {
				t.Parallel()
				r := start(t)
				switch err := tc.write(r); {
				case tc.rule == "":
					must(t, err)
				case !apierrors.IsConflict(err), tc.rule == unexplained && !strings.HasSuffix(err.Error(), modified),
					tc.rule != unexplained && !strings.Contains(err.Error(), ": not merged ("+tc.rule+")"):
					t.Errorf("got %v, want %s", err, tc.rule)
				}
				if tc.stored != nil {
					r.wantStored(tc.stored)
				}
			})
		}
	}
}
