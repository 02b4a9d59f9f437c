package controller

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

const (
	gatewayFinalizer = "gateway.truce.example/workloads"
	contourFinalizer = "gateway.truce.example/gateway-exists"
	classFinalizer   = gatewayv1.GatewayClassFinalizerGatewaysExist
)

var errGone = errors.New("the object has been deleted since it was read")

// hold adds a finalizer, unless it is too late for that. Several Gateways may
// do so at once, while both other controllers write the status: Truce merges all that.
func (r *GatewayReconciler) hold(ctx context.Context, obj client.Object, finalizer string) error {
	if obj.GetDeletionTimestamp() != nil || !controllerutil.AddFinalizer(obj, finalizer) {
		return nil
	}
	err := r.Update(ctx, obj)
	if apierrors.IsNotFound(err) {
		return errGone
	}
	return err
}

// release removes a finalizer. Truce never merges that, so the decision is made
// again if obj has changed.
func (r *GatewayReconciler) release(ctx context.Context, obj client.Object, finalizer string) error {
	if !controllerutil.RemoveFinalizer(obj, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(r.Update(ctx, obj))
}

// releaseUnused lets go of each Contour and class that no Gateway uses. It looks
// at all of them, since an edited Gateway does not say what it used before. If a
// Gateway arrives meanwhile, the event of the release has it put the finalizer back.
func (r *GatewayReconciler) releaseUnused(ctx context.Context) error {
	var (
		contours v1alpha1.ContourList
		classes  gatewayv1.GatewayClassList
	)
	if err := errors.Join(r.List(ctx, &contours), r.List(ctx, &classes)); err != nil {
		return err
	}
	var errs []error
	for _, contour := range contours.Items {
		users, err := gatewaysOfContour(ctx, r, client.ObjectKeyFromObject(&contour))
		if err == nil && len(users) == 0 {
			err = r.release(ctx, &contour, contourFinalizer)
		}
		errs = append(errs, err)
	}
	for _, class := range classes.Items {
		// Other implementations use the same finalizer on their classes.
		if class.Spec.ControllerName != ControllerName {
			continue
		}
		users, err := listGateways(ctx, r, byClass, class.Name)
		if err == nil && len(users) == 0 {
			err = r.release(ctx, &class, classFinalizer)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
