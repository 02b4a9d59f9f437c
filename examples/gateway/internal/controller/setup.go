// Package controller holds the gateway operator's three controllers.
//
// They write each other's objects with plain Updates from cached reads, as most
// operators do. Truce's client shows each of them the others' writes at once, and
// merges those that do not meet. What is left, truce.Reconciler requeues.
package controller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// ControllerName is the controllerName of the GatewayClasses that are ours.
const ControllerName = "gateway.truce.example/contour"

// Images are what the workloads run.
type Images struct{ Contour, Envoy string }

// DefaultImages are the releases whose flags and ports the workloads are written for.
var DefaultImages = Images{
	Contour: "ghcr.io/projectcontour/contour:v1.33.6",
	Envoy:   "docker.io/envoyproxy/envoy:distroless-v1.38.3",
}

// NewScheme returns the kinds that the controllers use.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), gatewayv1.Install(scheme), v1alpha1.AddToScheme(scheme)))
	return scheme
}

// CacheOptions keeps other people's Secrets and workloads out of the cache.
func CacheOptions() cache.Options {
	options := cache.Options{ByObject: map[client.Object]cache.ByObject{}}
	for _, kind := range childKinds() {
		options.ByObject[kind.object] = cache.ByObject{Label: labels.SelectorFromSet(labels.Set{managedByLabel: fieldOwner})}
	}
	return options
}

// Setup adds the controllers to mgr.
func Setup(ctx context.Context, mgr ctrl.Manager, images Images) error {
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	contours := &ContourReconciler{Client: mgr.GetClient()}
	classes := &GatewayClassReconciler{Client: mgr.GetClient()}
	gateways := &GatewayReconciler{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Images: images}
	return errors.Join(
		contours.watches(mgr).Complete(truce.Reconciler(contours)),
		classes.watches(mgr).Complete(truce.Reconciler(classes)),
		gateways.watches(mgr).Complete(truce.Reconciler(gateways)),
	)
}
