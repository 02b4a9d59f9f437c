package controller

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
)

// PodReconciler sees to it that each image of a pod has a CachedImage.
type PodReconciler struct {
	client.Client
	Options
}

// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch
// +kubebuilder:rbac:groups=images.truce.example,resources=cachedimages,verbs=get;list;watch;create;patch

func (r *PodReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	deletions := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		// After a relist, a deletion can come as an update to another object.
		UpdateFunc: func(e event.UpdateEvent) bool { return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() },
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&corev1.Pod{}).
		Watches(&v1alpha1.CachedImage{}, handler.EnqueueRequestsFromMapFunc(r.podsOfImage), builder.WithPredicates(deletions))
}

func (r *PodReconciler) podsOfImage(ctx context.Context, image client.Object) (requests []ctrl.Request) {
	pods, err := usersOf(ctx, r, image.(*v1alpha1.CachedImage))
	if err != nil && ctx.Err() == nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot find the pods of a deleted image", "image", image.GetName())
	}
	for _, pod := range pods {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&pod)})
	}
	return requests
}

// Reconcile implements reconcile.Reconciler.
func (r *PodReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	pod := &corev1.Pod{}
	if err := r.Get(ctx, req.NamespacedName, pod); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var errs []error
	for _, source := range r.imagesOf(pod) {
		// Only sourceImage is sent, not the zeros in status that the other controller
		// owns; and nothing, if the object is as the last pod's apply left it. One that
		// is being deleted is not changed by this: its last event has it made anew.
		errs = append(errs, truce.Apply(ctx, r.Client, &v1alpha1.CachedImage{
			ObjectMeta: metav1.ObjectMeta{Name: objectName(source)},
			Spec:       v1alpha1.CachedImageSpec{SourceImage: source},
		}, client.FieldOwner("pod-controller")))
	}
	return ctrl.Result{}, errors.Join(errs...)
}

// imagesOf returns the canonical references that a pod wants cached, each once.
func (o Options) imagesOf(pod *corev1.Pod) (sources []string) {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	add := func(image string, policy corev1.PullPolicy) {
		source := canonical(image)
		wanted := (o.Accept == nil || o.Accept.MatchString(source)) && (o.Ignore == nil || !o.Ignore.MatchString(source))
		if wanted && policy != corev1.PullNever && !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		add(container.Image, container.ImagePullPolicy)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		add(container.Image, container.ImagePullPolicy)
	}
	return sources
}

// usersOf returns the cache's own pods, which must not be changed.
func usersOf(ctx context.Context, c client.Reader, image *v1alpha1.CachedImage) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.MatchingFields{bySource: canonical(image.Spec.SourceImage)}, client.UnsafeDisableDeepCopy)
	return pods.Items, err
}
