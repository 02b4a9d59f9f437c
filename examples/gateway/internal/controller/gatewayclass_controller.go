package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

var crdKind = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}

// GatewayClassReconciler accepts or rejects our classes, and tells their Contours.
type GatewayClassReconciler struct{ client.Client }

// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=gatewayclasses,verbs=get;list;watch
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=gatewayclasses/status,verbs=update
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=list;watch

func (r *GatewayClassReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	crd := &metav1.PartialObjectMetadata{}
	crd.SetGroupVersionKind(crdKind)
	return ctrl.NewControllerManagedBy(mgr).
		For(&gatewayv1.GatewayClass{}).
		Watches(&v1alpha1.Contour{}, enqueue(func(ctx context.Context, contour client.Object) ([]ctrl.Request, error) {
			return requests(classesOfContour(ctx, r, client.ObjectKeyFromObject(contour)))
		})).
		Watches(crd, enqueue(func(ctx context.Context, _ client.Object) ([]ctrl.Request, error) {
			var classes gatewayv1.GatewayClassList
			err := r.List(ctx, &classes)
			return requests(classes.Items, err)
		}))
}

// Reconcile implements reconcile.Reconciler.
func (r *GatewayClassReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	class := &gatewayv1.GatewayClass{}
	if err := r.Get(ctx, req.NamespacedName, class); err != nil || class.Spec.ControllerName != ControllerName {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	accepted := condition(gatewayv1.GatewayClassConditionStatusAccepted, true, gatewayv1.GatewayClassReasonAccepted, "Each Gateway of this class gets a Contour and an Envoy")
	contour, err := contourOfClass(ctx, r, class)
	if rejection, ok := errors.AsType[*rejectionError](err); ok {
		accepted = condition(accepted.Type, false, rejection.reason, rejection.message)
	} else if err != nil {
		return ctrl.Result{}, err
	}
	supported, err := r.supportedVersion(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}

	changed := setConditions(&class.Status.Conditions, class, accepted, supported)
	if key, _ := classParameters(class); key == nil {
		// No Contour is left to keep this one true.
		changed = meta.RemoveStatusCondition(&class.Status.Conditions, v1alpha1.ClassConditionAvailable) || changed
	}
	if changed {
		// The Contour controller writes this status too. Truce merges by condition type.
		if err := r.Status().Update(ctx, class); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	if contour == nil {
		return ctrl.Result{}, nil
	}

	// This list has the condition that was stored a moment ago, however far behind the watch is.
	classes, err := classesOfContour(ctx, r, client.ObjectKeyFromObject(contour))
	if err != nil || !setConditions(&contour.Status.Conditions, contour, admitted(classes)) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Status().Update(ctx, contour))
}

// supportedVersion compares the installed CRDs with the release that the operator was built for.
func (r *GatewayClassReconciler) supportedVersion(ctx context.Context) (metav1.Condition, error) {
	crds := &metav1.PartialObjectMetadataList{}
	crds.SetGroupVersionKind(crdKind)
	if err := r.List(ctx, crds); err != nil {
		return metav1.Condition{}, err
	}
	release := consts.BundleVersion[:strings.LastIndex(consts.BundleVersion, ".")+1]
	var others []string
	for _, crd := range crds.Items {
		if version := crd.Annotations[consts.BundleVersionAnnotation]; strings.HasSuffix(crd.Name, "."+gatewayv1.GroupName) && !strings.HasPrefix(version, release) {
			others = append(others, fmt.Sprintf("%s is %.32q", crd.Name, version))
		}
	}
	if len(others) > 0 {
		slices.Sort(others)
		return condition(gatewayv1.GatewayClassConditionStatusSupportedVersion, false, gatewayv1.GatewayClassReasonUnsupportedVersion,
			fmt.Sprintf("Best effort: Gateway API %sx is supported, but %s", release, strings.Join(others, ", "))), nil
	}
	return condition(gatewayv1.GatewayClassConditionStatusSupportedVersion, true, gatewayv1.GatewayClassReasonSupportedVersion, "Gateway API "+release+"x is installed"), nil
}
