package controller

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
)

// RepositoryReconciler sums up a Repository's images, and has them updated in time.
type RepositoryReconciler struct{ client.Client }

// +kubebuilder:rbac:groups=images.truce.example,resources=repositories,verbs=get;list;watch
// +kubebuilder:rbac:groups=images.truce.example,resources=repositories/status,verbs=update

func (r *RepositoryReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	return ctrl.NewControllerManagedBy(mgr).For(&v1alpha1.Repository{}).Owns(&v1alpha1.CachedImage{})
}

// Reconcile implements reconcile.Reconciler.
func (r *RepositoryReconciler) Reconcile(ctx context.Context, req ctrl.Request) (result ctrl.Result, err error) {
	repository := &v1alpha1.Repository{}
	if err := r.Get(ctx, req.NamespacedName, repository); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	var images v1alpha1.CachedImageList
	if err := r.List(ctx, &images, client.MatchingFields{byOwner: repository.Name}); err != nil {
		return result, err
	}

	before, status := repository.Status.DeepCopy(), &repository.Status
	status.Images, status.Phase = len(images.Items), v1alpha1.PhaseReady
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Cached", Message: "Each image has its copy", ObservedGeneration: repository.Generation}
	if slices.ContainsFunc(images.Items, func(image v1alpha1.CachedImage) bool { return !image.Status.IsCached }) {
		status.Phase = v1alpha1.PhaseSynchronizing
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Synchronizing", "An image has no copy yet"
	}

	if outdatable, err := filterImages(images.Items, repository.Spec.UpdateFilters); err != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "InvalidUpdateFilter", fmt.Sprintf("%.2048s", err)
	} else if interval := repository.Spec.UpdateInterval; interval != nil {
		if status.LastUpdate == nil || time.Since(status.LastUpdate.Time) >= interval.Duration {
			if err := r.forceUpdate(ctx, outdatable); err != nil {
				return result, err
			}
			status.LastUpdate = new(metav1.Now())
		}
		result.RequeueAfter = max(time.Until(status.LastUpdate.Add(interval.Duration)), time.Millisecond)
	}

	meta.SetStatusCondition(&status.Conditions, ready)
	if !equality.Semantic.DeepEqual(before, status) {
		if err := r.Status().Update(ctx, repository); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	return result, nil
}

func filterImages(images []v1alpha1.CachedImage, filters []string) ([]v1alpha1.CachedImage, error) {
	var patterns []*regexp.Regexp
	for _, filter := range filters {
		pattern, err := regexp.Compile(filter)
		if err != nil {
			return nil, fmt.Errorf("updateFilters: %w", err)
		}
		patterns = append(patterns, pattern)
	}
	return slices.DeleteFunc(images, func(image v1alpha1.CachedImage) bool {
		return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(image.Spec.SourceImage) })
	}), nil
}

func (r *RepositoryReconciler) forceUpdate(ctx context.Context, images []v1alpha1.CachedImage) error {
	for _, image := range images {
		if err := truce.Mutate(ctx, r.Client, &image, func(image *v1alpha1.CachedImage) error {
			metav1.SetMetaDataAnnotation(&image.ObjectMeta, v1alpha1.ForceUpdateAnnotation, "true")
			return nil
		}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
