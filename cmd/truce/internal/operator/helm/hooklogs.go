package helm

import (
	"context"
	"fmt"
	"reflect"

	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// lastFailedHook names the Job, in a hook's namespace, that has the Pods of the release's last failed hook.
func (w *owner) lastFailedHook(namespace string) object {
	job := operator.NewObject(jobKind.WithVersion("v1"))
	job.SetName(w.cr.GetName() + "-last-failed-hook")
	return object{kind: job.GroupVersionKind(), namespace: namespace, name: job.GetName(), json: toJSON(job.Object)}
}

// keepFailedPods saves the logs of a failed hook's Job that is about to be deleted. A retry needs
// the Job's name, which the chart may refer to, and a Job cannot be renamed. So this makes a Job that
// has the same selector and starts no Pod. If it reports true, the caller must orphan the failed
// Job's Pods, and the Job controller then gives them to the new one.
func (c *objectClient) keepFailedPods(ctx context.Context, at target, failed *unstructured.Unstructured) (bool, error) {
	if phase, _ := hookPhase(failed); at.kind != jobKind || phase != release.HookPhaseFailed || !isHook(failed) || !c.inRelease(failed) {
		return false, nil
	}
	spec, _ := failed.Object["spec"].(map[string]any)
	selector, _, _ := unstructured.NestedStringMap(spec, "selector", "matchLabels")
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	// If the role may not list Pods, assume that there are some, so that their logs are kept.
	if err := c.reader.List(ctx, &pods, client.InNamespace(at.namespace), client.MatchingLabels(selector), client.Limit(1)); err != nil && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("listing the Pods of %s: %w", at, err)
	} else if err == nil && len(pods.Items) == 0 {
		return false, nil
	}

	keeper := c.lastFailedHook(at.namespace)
	at.name = keeper.name
	earlier, err := c.get(ctx, at)
	if earlier != nil {
		if found, _, _ := unstructured.NestedFieldNoCopy(earlier.Object, "spec", "selector"); reflect.DeepEqual(found, spec["selector"]) {
			return true, nil
		} else if c.inRelease(earlier) {
			err = c.delete(ctx, at, earlier, false)
		}
	}
	if err == nil {
		job := c.withHelmMarks(c.owned(keeper, at))
		job.Object["spec"] = map[string]any{
			"selector": spec["selector"], "manualSelector": true, "template": spec["template"], "parallelism": int64(0), "backoffLimit": int64(0),
		}
		err = c.create(ctx, at, job)
	}
	if apierrors.IsAlreadyExists(err) {
		err = rejection{err}
	}
	return err == nil, c.ignoreRejections(ctx, err)
}
