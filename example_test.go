package truce_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

// The reconciler is plain controller-runtime. It needs no retry, and its second
// write, which follows a cached read, does not meet its first.
func Example() {
	mgr, err := truce.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{},
		truce.Independent(&appsv1.Deployment{}, "spec.replicas"))
	if err != nil {
		log.Fatal(err)
	}
	c := mgr.GetClient()
	r := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		var d appsv1.Deployment
		if err := c.Get(ctx, request.NamespacedName, &d); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		d.Spec.MinReadySeconds = 10
		if err := c.Update(ctx, &d); err != nil {
			return ctrl.Result{}, err
		}
		if err := c.Get(ctx, request.NamespacedName, &d); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		d.Spec.Paused = false
		return ctrl.Result{}, c.Update(ctx, &d)
	})
	if err := ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).Complete(truce.Reconciler(r)); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func ExampleMutate() {
	pool := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pool"}, Data: map[string]string{"10.0.0.1": "db"}}
	c := fake.NewClientBuilder().WithObjects(pool).Build() // In an operator, mgr.GetClient().

	var address string
	err := truce.Mutate(context.Background(), c, pool, func(pool *corev1.ConfigMap) error {
		address = fmt.Sprint("10.0.0.", len(pool.Data)+1)
		pool.Data[address] = "web"
		return nil
	})
	fmt.Println(address, pool.Data, err)
	// Output: 10.0.0.2 map[10.0.0.1:db 10.0.0.2:web] <nil>
}

func ExampleSetCondition() {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", Generation: 3}}
	c := fake.NewClientBuilder().WithObjects(service).Build() // In an operator, mgr.GetClient().

	err := truce.SetCondition(context.Background(), c, service, metav1.Condition{Type: "Routed", Status: metav1.ConditionTrue, Reason: "Programmed"}, truce.TrustCache)
	fmt.Println(service.Status.Conditions[0].Type, service.Status.Conditions[0].ObservedGeneration, err)
	// Output: Routed 3 <nil>
}
