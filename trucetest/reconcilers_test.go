package trucetest_test

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Each operator here has one bug that an ordinary envtest does not show, and a
// twin without it.

// secretOperator gives each ConfigMap one Secret. With generateName it makes a
// second one whenever it runs before its cache has seen the first.
func secretOperator(mgr ctrl.Manager, fixed bool) error {
	c := mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).
		Complete(reconcile.AsReconciler(c, objectFunc[*corev1.ConfigMap](func(ctx context.Context, parent *corev1.ConfigMap) error {
			var children corev1.SecretList
			labels := client.MatchingLabels{"parent": parent.Name}
			if err := c.List(ctx, &children, client.InNamespace(parent.Namespace), labels); err != nil || len(children.Items) > 0 {
				return err
			}
			child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: parent.Namespace, GenerateName: parent.Name + "-", Labels: labels}}
			if fixed {
				child.Name = parent.Name + "-secret"
			}
			if err := ctrl.SetControllerReference(parent, child, c.Scheme()); err != nil {
				return err
			}
			return client.IgnoreAlreadyExists(c.Create(ctx, child))
		})))
}

// finalizerOperator adds a finalizer. A merge patch replaces the whole list, so
// without a lock it drops any that it has not seen. Without its predicate, a
// second reconcile on a stale cache would now and then put the dropped one back.
func finalizerOperator(mgr ctrl.Manager, fixed bool) error {
	c := mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).WithEventFilter(predicate.GenerationChangedPredicate{}).
		Complete(reconcile.AsReconciler(c, objectFunc[*corev1.ConfigMap](func(ctx context.Context, cm *corev1.ConfigMap) error {
			patch := client.MergeFrom(cm.DeepCopy())
			if fixed {
				patch = client.MergeFromWithOptions(cm.DeepCopy(), client.MergeFromWithOptimisticLock{})
			}
			if !controllerutil.AddFinalizer(cm, "example.com/operator") {
				return nil
			}
			return c.Patch(ctx, cm, patch)
		})))
}

// statusOperator acknowledges each generation. It takes a conflict to mean that
// another event is coming, but its predicate may filter that event.
func statusOperator(mgr ctrl.Manager, fixed bool) error {
	c := mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).For(&policyv1.PodDisruptionBudget{}).WithEventFilter(predicate.GenerationChangedPredicate{}).
		Complete(reconcile.AsReconciler(c, objectFunc[*policyv1.PodDisruptionBudget](func(ctx context.Context, budget *policyv1.PodDisruptionBudget) error {
			budget.Status.ObservedGeneration = budget.Generation
			err := c.Status().Update(ctx, budget)
			if apierrors.IsConflict(err) && !fixed {
				return nil
			}
			return err
		})))
}

type objectFunc[T client.Object] func(context.Context, T) error

func (f objectFunc[T]) Reconcile(ctx context.Context, obj T) (ctrl.Result, error) {
	return ctrl.Result{}, f(ctx, obj)
}

// setUpOperator is the correct operator of the guide and the examples.
func setUpOperator(mgr ctrl.Manager) error {
	return errors.Join(secretOperator(mgr, true), finalizerOperator(mgr, true))
}
