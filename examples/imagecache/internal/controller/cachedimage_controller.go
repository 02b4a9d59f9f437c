package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
)

const copyFinalizer = "images.truce.example/copy"

// CachedImageReconciler tracks an image's users, and makes and deletes its copy.
type CachedImageReconciler struct {
	client.Client
	Options
	// Live reads pull secrets, so that no Secret is cached.
	Live     client.Reader
	Recorder events.EventRecorder
}

// +kubebuilder:rbac:groups=images.truce.example,resources=cachedimages,verbs=update;delete
// +kubebuilder:rbac:groups=images.truce.example,resources=cachedimages/status,verbs=update;patch
// +kubebuilder:rbac:groups=images.truce.example,resources=repositories/finalizers,verbs=update
// +kubebuilder:rbac:groups=images.truce.example,resources=repositories,verbs=create;patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

func (r *CachedImageReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.CachedImage{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 3}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.imagesOfPod))
}

// imagesOfPod is called for a pod's old state too, and so finds the image that it has left.
func (r *CachedImageReconciler) imagesOfPod(ctx context.Context, pod client.Object) (requests []ctrl.Request) {
	for _, source := range r.imagesOf(pod.(*corev1.Pod)) {
		// A user may have made one under another name.
		var images v1alpha1.CachedImageList
		if err := r.List(ctx, &images, client.MatchingFields{bySource: source}, client.UnsafeDisableDeepCopy); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot find the images of a pod", "pod", client.ObjectKeyFromObject(pod))
		}
		for _, image := range images.Items {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: image.Name}})
		}
	}
	return requests
}

// Reconcile implements reconcile.Reconciler.
func (r *CachedImageReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	image := &v1alpha1.CachedImage{}
	err := r.Get(ctx, req.NamespacedName, image)
	switch {
	case err != nil:
	case image.DeletionTimestamp != nil:
		err = r.cleanUp(ctx, image)
	default:
		err = r.maintain(ctx, image)
	}
	if err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	var due []time.Duration
	if image.Status.NextSync != nil {
		due = append(due, time.Until(image.Status.NextSync.Time))
	}
	if image.Spec.ExpiresAt != nil && image.DeletionTimestamp == nil {
		due = append(due, time.Until(image.Spec.ExpiresAt.Time))
	}
	if len(due) == 0 || !controllerutil.ContainsFinalizer(image, copyFinalizer) {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{RequeueAfter: max(slices.Min(due), time.Millisecond)}, nil
}

func (r *CachedImageReconciler) maintain(ctx context.Context, image *v1alpha1.CachedImage) error {
	pods, err := usersOf(ctx, r, image)
	if err != nil {
		return err
	}

	before := image.DeepCopy()
	controllerutil.AddFinalizer(image, copyFinalizer)
	if err := r.joinRepository(ctx, image); err != nil {
		return err
	}
	if len(pods) > 0 || image.Spec.Retain {
		image.Spec.ExpiresAt = nil
	} else if image.Spec.ExpiresAt == nil {
		image.Spec.ExpiresAt = new(metav1.NewTime(time.Now().Add(r.ExpiryDelay)))
	}
	if !equality.Semantic.DeepEqual(before, image) {
		if err := r.Update(ctx, image); err != nil {
			return err
		}
	}

	if users := usedBy(pods); image.Status.Phase == "" || !equality.Semantic.DeepEqual(users, image.Status.UsedBy) {
		image.Status.UsedBy = users
		if image.Status.Phase == "" {
			image.Status.Phase = v1alpha1.PhaseSynchronizing
		}
		if err := r.Status().Update(ctx, image); err != nil {
			return err
		}
	}

	// A merged write leaves others' changes in image, so retain is looked at again.
	if expiry := image.Spec.ExpiresAt; expiry != nil && !image.Spec.Retain && !expiry.After(time.Now()) {
		return r.expire(ctx, image)
	}
	return r.sync(ctx, image, pods)
}

// joinRepository makes the image's Repository its owner, in memory.
func (r *CachedImageReconciler) joinRepository(ctx context.Context, image *v1alpha1.CachedImage) error {
	source, _ := reference.ParseDockerRef(image.Spec.SourceImage) // sync reports a bad one.
	if source == nil || metav1.GetControllerOf(image) != nil {
		return nil
	}
	stored := &v1alpha1.Repository{}
	if err := truce.Apply(ctx, r.Client, &v1alpha1.Repository{
		ObjectMeta: metav1.ObjectMeta{Name: objectName(source.Name())},
		Spec:       v1alpha1.RepositorySpec{Name: source.Name()},
	}, client.FieldOwner("cachedimage-controller"), truce.Into(stored)); err != nil {
		return err
	}
	return controllerutil.SetControllerReference(stored, image, r.Scheme())
}

func usedBy(pods []corev1.Pod) v1alpha1.UsedBy {
	users := v1alpha1.UsedBy{Count: len(pods)}
	for _, pod := range pods {
		users.Pods = append(users.Pods, v1alpha1.PodReference{NamespacedName: pod.Namespace + "/" + pod.Name})
	}
	slices.SortFunc(users.Pods, func(a, b v1alpha1.PodReference) int { return strings.Compare(a.NamespacedName, b.NamespacedName) })
	users.Pods = users.Pods[:min(len(users.Pods), v1alpha1.MaxListedPods)]
	return users
}

func (r *CachedImageReconciler) expire(ctx context.Context, image *v1alpha1.CachedImage) error {
	r.event(image, corev1.EventTypeNormal, "Expiring", "No pod uses the image")
	// The precondition saves an image that someone has just retained.
	if err := r.Delete(ctx, image, client.Preconditions{UID: &image.UID, ResourceVersion: &image.ResourceVersion}); err != nil {
		r.event(image, corev1.EventTypeWarning, "ExpiringFailed", err.Error())
		return err
	}
	r.event(image, corev1.EventTypeNormal, "Expired", "The image is being deleted")
	return nil
}

func (r *CachedImageReconciler) event(image *v1alpha1.CachedImage, eventType, reason, note string) {
	// The server refuses a note of more than a kilobyte.
	r.Recorder.Eventf(image, nil, eventType, reason, reason, "%.250s", note)
}
