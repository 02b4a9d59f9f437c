// Package controller holds the image cache's three controllers.
//
// All of them write CachedImages, each in the way that suits it: truce.Apply for
// an object that many pods want, a plain Update for what can be worked out again,
// and truce.Mutate for the result of a slow copy, which must land.
package controller

import (
	"context"
	"errors"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
	"github.com/truce-k8s/truce/examples/imagecache/internal/registry"
)

// Options configure the controllers.
type Options struct {
	Cache *registry.Cache
	// Accept and Ignore, if not nil, choose images by their canonical reference.
	Accept, Ignore *regexp.Regexp
	// ExpiryDelay is how long an unused image is kept.
	ExpiryDelay time.Duration
	// SyncInterval is how often a copy is compared with its source.
	SyncInterval time.Duration
	// RetryDelay follows a first failure, and doubles with each further one.
	RetryDelay time.Duration
}

// Indexes of the cache.
const (
	// bySource has the live pods, and the CachedImages, of a canonical reference.
	bySource = "source"
	// byOwner has the CachedImages of a Repository's name.
	byOwner = "owner"
)

// NewScheme returns the kinds that the controllers use.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	return scheme
}

// Setup adds the controllers to mgr.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	if err := addIndexes(ctx, mgr.GetFieldIndexer(), options); err != nil {
		return err
	}
	pods := &PodReconciler{Client: mgr.GetClient(), Options: options}
	images := &CachedImageReconciler{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Recorder: mgr.GetEventRecorder("image-cache"), Options: options}
	repositories := &RepositoryReconciler{Client: mgr.GetClient()}
	return errors.Join(
		pods.watches(mgr).Complete(truce.Reconciler(pods)),
		images.watches(mgr).Complete(truce.Reconciler(images)),
		repositories.watches(mgr).Complete(truce.Reconciler(repositories)),
	)
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer, options Options) error {
	return errors.Join(
		indexer.IndexField(ctx, &corev1.Pod{}, bySource, func(obj client.Object) []string {
			return options.imagesOf(obj.(*corev1.Pod))
		}),
		indexer.IndexField(ctx, &v1alpha1.CachedImage{}, bySource, func(obj client.Object) []string {
			return []string{canonical(obj.(*v1alpha1.CachedImage).Spec.SourceImage)}
		}),
		indexer.IndexField(ctx, &v1alpha1.CachedImage{}, byOwner, func(obj client.Object) []string {
			if name := repositoryOf(obj); name != "" {
				return []string{name}
			}
			return nil
		}),
	)
}

// repositoryOf returns the name of the Repository that owns an image, or "".
func repositoryOf(image client.Object) string {
	if owner := metav1.GetControllerOf(image); owner != nil && owner.Kind == "Repository" && owner.APIVersion == v1alpha1.GroupVersion.String() {
		return owner.Name
	}
	return ""
}
