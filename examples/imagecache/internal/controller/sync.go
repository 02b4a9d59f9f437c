package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
)

const (
	// registryTimeout frees a worker from a registry that hangs.
	registryTimeout = 30 * time.Minute
	maxRetryDelay   = 5 * time.Minute
)

// findings are what an attempt has learnt, also one that failed.
type findings struct {
	// cached is the copy's digest, and upstream the source's, or "" if it was not seen.
	cached, upstream string
	pulled           bool
	// reason names the step that the attempt has reached.
	reason string
}

// sync brings the copy up to date, if that is due. Pods come and go far more
// often than registries should be asked.
func (r *CachedImageReconciler) sync(ctx context.Context, image *v1alpha1.CachedImage, pods []corev1.Pod) error {
	forced := image.Annotations[v1alpha1.ForceUpdateAnnotation] == "true"
	if !isDue(image) && (!forced || image.Status.Failures > 0) {
		return nil
	}
	found, failure := r.copyImage(ctx, image, pods, forced)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The operator is stopping, which says nothing about the image.
	}

	// The copy may have taken minutes, and the object moved on. Its result must land all the same.
	now := metav1.Now()
	if err := truce.Mutate(ctx, r.Client, image, func(image *v1alpha1.CachedImage) error {
		status := &image.Status
		status.LastSync, status.Digest, status.IsCached, status.CachedImage = &now, found.cached, found.cached != "", ""
		if status.IsCached {
			status.CachedImage = r.Cache.Reference(image.Name).String()
		}
		if status.AvailableUpstream = found.upstream != ""; status.AvailableUpstream {
			status.UpstreamDigest, status.LastSeenUpstream = found.upstream, &now
		}
		status.UpToDate = status.IsCached && status.Digest == status.UpstreamDigest
		if found.pulled {
			status.LastSuccessfulPull = &now
		}
		status.Phase = v1alpha1.PhaseErrImagePull
		if status.IsCached {
			status.Phase = v1alpha1.PhaseReady // A copy that outlives its source is the point of a cache.
		}
		r.recordAttempt(image, found.reason, failure)
		return nil
	}); err != nil {
		return err
	}

	if failure != nil {
		ctrl.LoggerFrom(ctx).Info("Cannot synchronize the image", "cause", failure.Error(), "retry", image.Status.NextSync)
		r.event(image, corev1.EventTypeWarning, "CacheFailed", failure.Error())
		return nil //nolint:nilerr // The failure is in status, with the time of the retry.
	}
	if found.pulled {
		r.event(image, corev1.EventTypeNormal, "Cached", "Copied to "+image.Status.CachedImage)
	}
	if !forced {
		return nil
	}
	return truce.Mutate(ctx, r.Client, image, func(image *v1alpha1.CachedImage) error {
		delete(image.Annotations, v1alpha1.ForceUpdateAnnotation)
		return nil
	})
}

func (r *CachedImageReconciler) copyImage(ctx context.Context, image *v1alpha1.CachedImage, pods []corev1.Pod, forced bool) (findings, error) {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	found := findings{cached: image.Status.Digest, reason: "InvalidReference"}
	source, err := reference.ParseDockerRef(image.Spec.SourceImage)
	if err != nil {
		return found, fmt.Errorf("%q is not an image reference: %w", image.Spec.SourceImage, err)
	}

	found.reason = "CacheUnavailable"
	former, err := r.Cache.Digest(ctx, image.Name)
	if err != nil {
		return found, err
	}
	found.cached, found.reason = former, "SourceUnavailable"
	credentials, unusable := r.credentials(ctx, image, source, pods)
	manifest, err := r.Cache.Find(ctx, source, credentials)
	if err != nil {
		return found, errors.Join(err, unusable)
	}
	found.upstream, found.reason = manifest.Digest.String(), "CopyFailed"
	if former == found.upstream || former != "" && !forced {
		return found, nil
	}

	if err := truce.Mutate(ctx, r.Client, image, func(image *v1alpha1.CachedImage) error {
		image.Status.Phase = v1alpha1.PhasePulling
		return nil
	}); err != nil {
		return found, err
	}
	r.event(image, corev1.EventTypeNormal, "Caching", "Copying "+source.String())
	if err := r.Cache.Store(ctx, image.Name, manifest); err != nil {
		return found, err
	}
	found.cached, found.pulled = found.upstream, true
	return found, r.Cache.Prune(ctx, image.Name, former, found.cached)
}

// cleanUp deletes the copy, and then lets the object go.
func (r *CachedImageReconciler) cleanUp(ctx context.Context, image *v1alpha1.CachedImage) error {
	if !controllerutil.ContainsFinalizer(image, copyFinalizer) {
		return nil
	}
	if status := &image.Status; status.Phase != v1alpha1.PhaseTerminating {
		status.Phase, status.Failures, status.NextSync = v1alpha1.PhaseTerminating, 0, nil
		if err := r.Status().Update(ctx, image); err != nil {
			return err
		}
		r.event(image, corev1.EventTypeNormal, "CleaningUp", "Deleting the copy")
	}
	if !isDue(image) {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	if failure := r.Cache.Delete(limited, image.Name, image.Status.Digest); failure != nil {
		r.event(image, corev1.EventTypeWarning, "CleanupFailed", failure.Error())
		r.recordAttempt(image, "CleanupFailed", failure)
		return r.Status().Update(ctx, image)
	}
	r.event(image, corev1.EventTypeNormal, "CleanedUp", "The copy is deleted")
	return truce.RemoveFinalizer(ctx, r.Client, image, copyFinalizer)
}

// recordAttempt sets the condition and the time of the next attempt. That is kept
// in status because each write of status brings an event, which would cut the
// work queue's own backoff short.
func (r *CachedImageReconciler) recordAttempt(image *v1alpha1.CachedImage, reason string, failure error) {
	status, delay := &image.Status, r.SyncInterval
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: "Cached", Message: "The copy is in place", ObservedGeneration: image.Generation}
	if status.Phase == v1alpha1.PhaseReady {
		ready.Status = metav1.ConditionTrue
	}
	if failure == nil {
		status.Failures = 0
	} else {
		ready.Reason, ready.Message = reason, fmt.Sprintf("%.2048s", failure)
		delay = min(min(r.RetryDelay, maxRetryDelay)<<min(max(status.Failures, 0), 20), maxRetryDelay)
		status.Failures++
	}
	status.NextSync = new(metav1.NewMicroTime(time.Now().Add(delay)))
	meta.SetStatusCondition(&status.Conditions, ready)
}

func isDue(image *v1alpha1.CachedImage) bool {
	return image.Status.NextSync == nil || !image.Status.NextSync.After(time.Now())
}
