package controller

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// GatewayReconciler gives each Gateway of our classes a Contour and an Envoy, and
// keeps its class and parameters from being deleted meanwhile.
type GatewayReconciler struct {
	client.Client
	// Live sees the objects that are not ours, which the cache leaves out.
	Live   client.Reader
	Images Images
}

// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=gateways;gatewayclasses,verbs=get;list;watch;update
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=gateways/status;gateways/finalizers,verbs=update
// +kubebuilder:rbac:groups=gateway.truce.example,resources=contours,verbs=update

// releaseOnly is the request that names no Gateway. It finds a class or Contour
// whose last Gateway went without our finalizer, while the operator was down.
var releaseOnly = ctrl.Request{}

func (r *GatewayReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	b := ctrl.NewControllerManagedBy(mgr).
		For(&gatewayv1.Gateway{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Watches(&gatewayv1.GatewayClass{}, enqueue(func(ctx context.Context, class client.Object) ([]ctrl.Request, error) {
			affected, err := requests(listGateways(ctx, r, byClass, class.GetName()))
			return append(affected, releaseOnly), err
		})).
		Watches(&v1alpha1.Contour{}, enqueue(func(ctx context.Context, contour client.Object) ([]ctrl.Request, error) {
			affected, err := requests(gatewaysOfContour(ctx, r, client.ObjectKeyFromObject(contour)))
			return append(affected, releaseOnly), err
		}))
	for _, kind := range childKinds() {
		b = b.Watches(kind.object, handler.EnqueueRequestsFromMapFunc(gatewayOfChild))
	}
	return b
}

// Reconcile implements reconcile.Reconciler.
func (r *GatewayReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if req == releaseOnly {
		return ctrl.Result{}, r.releaseUnused(ctx)
	}
	gateway := &gatewayv1.Gateway{}
	if err := r.Get(ctx, req.NamespacedName, gateway); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	} else if err != nil || gateway.DeletionTimestamp != nil {
		return ctrl.Result{}, r.tearDown(ctx, req.NamespacedName, gateway)
	}

	class := &gatewayv1.GatewayClass{}
	switch err := r.Get(ctx, client.ObjectKey{Name: string(gateway.Spec.GatewayClassName)}, class); {
	case apierrors.IsNotFound(err) && controllerutil.ContainsFinalizer(gateway, gatewayFinalizer):
		// A slip of the pen, or a class that the cache has yet to see, must not stop the traffic.
		missing := reject(gatewayv1.GatewayReasonInvalidParameters, "GatewayClass %s does not exist", gateway.Spec.GatewayClassName)
		return ctrl.Result{}, errors.Join(r.report(ctx, gateway, missing), r.releaseUnused(ctx))
	case err != nil:
		return ctrl.Result{}, client.IgnoreNotFound(err)
	case class.Spec.ControllerName != ControllerName:
		return ctrl.Result{}, r.tearDown(ctx, req.NamespacedName, gateway)
	}

	renewal, err := r.provision(ctx, gateway, class)
	if errors.Is(err, errGone) {
		return ctrl.Result{}, nil // The event of the deletion is on its way.
	}
	if err := errors.Join(r.report(ctx, gateway, err), r.releaseUnused(ctx)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: renewal}, nil
}

// provision returns how long the certificates will do.
func (r *GatewayReconciler) provision(ctx context.Context, gateway *gatewayv1.Gateway, class *gatewayv1.GatewayClass) (time.Duration, error) {
	// Its own comes first: whatever follows will then be undone.
	if err := r.hold(ctx, gateway, gatewayFinalizer); err != nil {
		return 0, err
	}
	if err := r.hold(ctx, class, classFinalizer); err != nil {
		return 0, err
	}
	spec, err := r.holdParameters(ctx, gateway, class)
	if err != nil {
		return 0, err
	}
	site, err := newSite(gateway, spec, r.Images)
	if err != nil {
		return 0, err
	}
	certs, err := r.certificates(ctx, site)
	if err != nil {
		return 0, err
	}
	children, err := site.children(certs)
	if err != nil {
		return 0, err
	}
	if err := r.applyChildren(ctx, gateway, children); err != nil {
		return 0, err
	}
	return max(time.Until(certs.renewAt), time.Second), r.pruneChildren(ctx, client.ObjectKeyFromObject(gateway), children)
}

// holdParameters returns the Gateway's own parameters, or its class's, or the defaults.
func (r *GatewayReconciler) holdParameters(ctx context.Context, gateway *gatewayv1.Gateway, class *gatewayv1.GatewayClass) (spec v1alpha1.ContourSpec, err error) {
	contour, err := contourOfClass(ctx, r, class)
	if rejection, ok := errors.AsType[*rejectionError](err); ok {
		return spec, reject(rejection.reason, "GatewayClass %s is not accepted: %s", class.Name, rejection.message)
	} else if err != nil {
		return spec, err
	}
	if contour != nil {
		if err := r.hold(ctx, contour, contourFinalizer); err != nil {
			return spec, err
		}
		spec = contour.Spec
	}

	own, err := gatewayParameters(gateway)
	if own == nil {
		return spec, err
	}
	if contour, err = getContour(ctx, r, *own); err != nil {
		return spec, err
	}
	return contour.Spec, r.hold(ctx, contour, contourFinalizer)
}

// tearDown undoes provision. gateway is empty if it has gone already.
func (r *GatewayReconciler) tearDown(ctx context.Context, key client.ObjectKey, gateway *gatewayv1.Gateway) error {
	if err := r.pruneChildren(ctx, key, nil); err != nil {
		return err
	}
	if err := r.releaseUnused(ctx); err != nil {
		return err
	}
	return r.release(ctx, gateway, gatewayFinalizer)
}
