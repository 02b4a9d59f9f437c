package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// ContourReconciler sums up the workloads made from a Contour, on it and on its classes.
type ContourReconciler struct{ client.Client }

// +kubebuilder:rbac:groups=gateway.truce.example,resources=contours,verbs=get;list;watch
// +kubebuilder:rbac:groups=gateway.truce.example,resources=contours/status,verbs=update

func (r *ContourReconciler) watches(mgr ctrl.Manager) *ctrl.Builder {
	// The way from a workload to its Contour leads through a Gateway and a class,
	// either of which may have gone. There are few Contours, so all are reconciled.
	all := enqueue(func(ctx context.Context, obj client.Object) ([]ctrl.Request, error) {
		var contours v1alpha1.ContourList
		err := r.List(ctx, &contours)
		affected, err := requests(contours.Items, err)
		if class, ok := obj.(*gatewayv1.GatewayClass); ok {
			if key, _ := classParameters(class); key != nil {
				affected = append(affected, ctrl.Request{NamespacedName: *key}) // It may not exist.
			}
		}
		return affected, err
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.Contour{}).
		Watches(&gatewayv1.GatewayClass{}, all).
		Watches(&gatewayv1.Gateway{}, all).
		Watches(&appsv1.Deployment{}, all).
		Watches(&appsv1.DaemonSet{}, all)
}

// Reconcile implements reconcile.Reconciler.
func (r *ContourReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	classes, err := classesOfContour(ctx, r, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	available, err := r.updateStatus(ctx, req.NamespacedName, classes)
	if apierrors.IsNotFound(err) {
		available = condition(v1alpha1.ConditionAvailable, false, "ContourNotFound", fmt.Sprintf("Contour %s does not exist", req))
	} else if err != nil {
		return ctrl.Result{}, err
	}

	available.Type = v1alpha1.ClassConditionAvailable
	var errs []error
	for _, class := range classes {
		if setConditions(&class.Status.Conditions, &class, available) {
			// The GatewayClass controller writes this status too. Truce merges by condition type.
			errs = append(errs, client.IgnoreNotFound(r.Status().Update(ctx, &class)))
		}
	}
	return ctrl.Result{}, errors.Join(errs...)
}

func (r *ContourReconciler) updateStatus(ctx context.Context, key client.ObjectKey, classes []gatewayv1.GatewayClass) (available metav1.Condition, err error) {
	contour := &v1alpha1.Contour{}
	if err := r.Get(ctx, key, contour); err != nil {
		return available, err
	}
	gateways, err := gatewaysOfContour(ctx, r, key)
	if err != nil {
		return available, err
	}
	gateways = slices.DeleteFunc(gateways, func(gateway gatewayv1.Gateway) bool {
		own, _ := gatewayParameters(&gateway)
		return own != nil && *own != key
	})

	before := contour.Status.DeepCopy()
	status := &contour.Status
	status.AvailableContours, status.AvailableEnvoys = 0, 0
	serving := 0
	for _, gateway := range gateways {
		contours, envoys, err := availablePods(ctx, r, &gateway)
		if err != nil {
			return available, err
		}
		status.AvailableContours += contours
		status.AvailableEnvoys += envoys
		if contours > 0 && envoys > 0 {
			serving++
		}
	}
	// The message has no count, so that the classes are not written for each pod.
	switch {
	case len(gateways) == 0:
		available = condition(v1alpha1.ConditionAvailable, false, "NoGateways", "No Gateway uses this Contour")
	case serving < len(gateways):
		available = condition(v1alpha1.ConditionAvailable, false, "ContourUnavailable", "A Gateway has no Contour pod or no Envoy pod available")
	default:
		available = condition(v1alpha1.ConditionAvailable, true, "ContourAvailable", "Each Gateway has a Contour pod and an Envoy pod available")
	}
	setConditions(&status.Conditions, contour, available, admitted(classes))
	if equality.Semantic.DeepEqual(before, status) {
		return available, nil
	}
	return available, r.Status().Update(ctx, contour)
}

// admitted is the condition of a Contour that classes refer to.
func admitted(classes []gatewayv1.GatewayClass) metav1.Condition {
	switch {
	case len(classes) == 0:
		return condition(v1alpha1.ConditionAdmitted, false, "GatewayClassNonExistent", "No GatewayClass refers to this Contour")
	case slices.ContainsFunc(classes, func(class gatewayv1.GatewayClass) bool {
		return meta.IsStatusConditionTrue(class.Status.Conditions, string(gatewayv1.GatewayClassConditionStatusAccepted))
	}):
		return condition(v1alpha1.ConditionAdmitted, true, "GatewayClassAdmitted", "An accepted GatewayClass refers to this Contour")
	default:
		return condition(v1alpha1.ConditionAdmitted, false, "GatewayClassNotAdmitted", "No GatewayClass that refers to this Contour is accepted")
	}
}

// availablePods reads the status of a Gateway's workloads. A missing one has no pods.
func availablePods(ctx context.Context, c client.Reader, gateway *gatewayv1.Gateway) (contours, envoys int32, err error) {
	get := func(role string, into client.Object) error {
		return client.IgnoreNotFound(c.Get(ctx, client.ObjectKey{Namespace: gateway.Namespace, Name: childName(role, gateway)}, into))
	}
	var (
		contour, envoy appsv1.Deployment
		envoyOnNodes   appsv1.DaemonSet
	)
	err = errors.Join(get("contour", &contour), get("envoy", &envoy), get("envoy", &envoyOnNodes))
	return contour.Status.AvailableReplicas, envoy.Status.AvailableReplicas + envoyOnNodes.Status.NumberAvailable, err
}
