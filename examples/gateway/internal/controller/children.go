package controller

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce"
)

const (
	fieldOwner     = "truce-gateway-operator"
	managedByLabel = "app.kubernetes.io/managed-by"
	namespaceLabel = "gateway.truce.example/gateway-namespace"
	// gatewayAnnotation is "namespace/name". An owner reference cannot lead from a
	// ClusterRole to a Gateway, and a label cannot hold every name.
	gatewayAnnotation = "gateway.truce.example/gateway"
)

// +kubebuilder:rbac:groups=apps,resources=deployments;daemonsets,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=services;secrets;configmaps;serviceaccounts,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=roles;rolebindings;clusterroles;clusterrolebindings,verbs=get;list;watch;create;patch;delete

type childKind struct {
	object client.Object
	list   client.ObjectList
}

// childKinds returns empty objects of each kind that a Gateway gets, in the order of deletion.
func childKinds() []childKind {
	return []childKind{
		{&corev1.Service{}, &corev1.ServiceList{}},
		{&appsv1.DaemonSet{}, &appsv1.DaemonSetList{}},
		{&appsv1.Deployment{}, &appsv1.DeploymentList{}},
		{&corev1.ConfigMap{}, &corev1.ConfigMapList{}},
		{&corev1.Secret{}, &corev1.SecretList{}},
		{&rbacv1.RoleBinding{}, &rbacv1.RoleBindingList{}},
		{&rbacv1.Role{}, &rbacv1.RoleList{}},
		{&rbacv1.ClusterRoleBinding{}, &rbacv1.ClusterRoleBindingList{}},
		{&rbacv1.ClusterRole{}, &rbacv1.ClusterRoleList{}},
		{&corev1.ServiceAccount{}, &corev1.ServiceAccountList{}},
	}
}

func gatewayOfChild(_ context.Context, child client.Object) []ctrl.Request {
	name, err := toolscache.ParseObjectName(child.GetAnnotations()[gatewayAnnotation])
	if err != nil || name.Namespace == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: name.AsNamespacedName()}}
}

var errNameTaken = errors.New("it exists, and was not made for this Gateway")

// getChild leaves into empty if there is no such object. One that is someone
// else's is an error: it would be overwritten, and later deleted.
func (r *GatewayReconciler) getChild(ctx context.Context, gateway *gatewayv1.Gateway, key client.ObjectKey, into client.Object) error {
	err := r.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		err = r.Live.Get(ctx, key, into)
	}
	if err == nil && into.GetAnnotations()[gatewayAnnotation] != client.ObjectKeyFromObject(gateway).String() && !metav1.IsControlledBy(into, gateway) {
		err = errNameTaken
	}
	return childError(into, key, client.IgnoreNotFound(err))
}

// applyChildren stops at a failure, unless that is in a watched namespace. Someone
// else can delete one of those, and the certificates must be renewed all the same.
func (r *GatewayReconciler) applyChildren(ctx context.Context, gateway *gatewayv1.Gateway, children []client.Object) error {
	var errs []error
	failed := map[string]bool{}
	for _, child := range children {
		namespace := child.GetNamespace()
		if failed[namespace] {
			continue // A binding must not follow a Role that is someone else's.
		}
		switch err := r.applyChild(ctx, gateway, child); {
		case err == nil:
		case namespace != "" && namespace != gateway.Namespace:
			errs, failed[namespace] = append(errs, err), true
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return errGone
		default:
			return err
		}
	}
	return errors.Join(errs...)
}

// applyChild sends no request for a child that is as the last apply left it.
func (r *GatewayReconciler) applyChild(ctx context.Context, gateway *gatewayv1.Gateway, child client.Object) error {
	key := client.ObjectKeyFromObject(child)
	if err := r.getChild(ctx, gateway, key, reflect.New(reflect.TypeOf(child).Elem()).Interface().(client.Object)); err != nil {
		return err
	}
	// Edits of our fields are undone, but for the size that an autoscaler has chosen.
	options := []client.ApplyOption{client.FieldOwner(fieldOwner), client.ForceOwnership}
	if _, scalable := child.(*appsv1.Deployment); scalable {
		options = append(options, truce.Leave("spec.replicas"))
	}
	return childError(child, key, truce.Apply(ctx, r.Client, child, options...))
}

// pruneChildren deletes what was made for a Gateway, but for keep. The lists have
// even the children that were made too lately for the watch to have brought them.
func (r *GatewayReconciler) pruneChildren(ctx context.Context, gateway client.ObjectKey, keep []client.Object) error {
	for _, kind := range childKinds() {
		if err := r.List(ctx, kind.list, client.MatchingFields{byGateway: gateway.String()}); err != nil {
			return err
		}
		if err := meta.EachListItem(kind.list, func(item runtime.Object) error {
			child := item.(client.Object)
			key := client.ObjectKeyFromObject(child)
			if child.GetDeletionTimestamp() != nil || slices.ContainsFunc(keep, func(kept client.Object) bool {
				return reflect.TypeOf(kept) == reflect.TypeOf(child) && client.ObjectKeyFromObject(kept) == key
			}) {
				return nil
			}
			return childError(child, key, client.IgnoreNotFound(r.Delete(ctx, child, client.Preconditions{UID: new(child.GetUID())})))
		}); err != nil {
			return err
		}
	}
	return nil
}

func childError(child client.Object, key client.ObjectKey, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", reflect.TypeOf(child).Elem().Name(), toolscache.NewObjectName(key.Namespace, key.Name), err)
}
