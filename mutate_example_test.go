package truce_test

import (
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce"
	v1 "github.com/truce-k8s/truce/internal/testapi"
)

// Three claims race for a pool with two free addresses. No address is handed out twice.
func ExampleMutate() {
	ctx, c, stop := managerClient()
	defer stop()
	name := metav1.ObjectMeta{Namespace: "default", Name: "pool"}
	check(c.Create(ctx, &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"10.0.0.1": "", "10.0.0.2": ""}}))
	errPoolFull := errors.New("the pool is full")

	addresses, errs := make([]string, 3), make([]error, 3)
	var claims sync.WaitGroup
	for i, claim := range []string{"db", "web", "cache"} {
		claims.Go(func() {
			pool := &corev1.ConfigMap{ObjectMeta: name}
			var address string
			err := truce.Mutate(ctx, c, pool, func(pool *corev1.ConfigMap) error {
				for address = range pool.Data {
					if pool.Data[address] == "" {
						pool.Data[address] = claim
						return nil
					}
				}
				return errPoolFull
			})
			addresses[i], errs[i] = address, err
		})
	}
	claims.Wait()

	granted := map[string]int{}
	for i, address := range addresses {
		if errs[i] == nil {
			granted[address]++
		}
	}
	fmt.Println(granted, errors.Join(errs...))
	// Output: map[10.0.0.1:1 10.0.0.2:1] the pool is full
}

func ExampleCreateOrMutate() {
	ctx, c, stop := managerClient()
	defer stop()
	for range 2 {
		visits := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "visits"}}
		result, err := truce.CreateOrMutate(ctx, c, visits, func(w *v1.Widget) error {
			w.Status.Count++
			return nil
		})
		check(err)
		fmt.Println(result, visits.Status.Count)
	}
	// Output:
	// created 1
	// updated 2
}

// The condition lands although the spec has moved on, and says which spec it is about.
func ExampleSetCondition() {
	ctx, c, stop := managerClient()
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "painted"}, Spec: v1.Spec{Color: "red"}}
	check(c.Create(ctx, w))
	editAs("kubectl-edit", w, func(w *v1.Widget) { w.Spec.Color = "blue" })

	check(truce.SetCondition(ctx, c, w, metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Painted"}, truce.TrustCache))
	fmt.Println("generation:", w.Generation, "observed:", w.Status.Conditions[0].ObservedGeneration)
	// Output: generation: 2 observed: 1
}

// Another controller's finalizer is kept, though w does not show it.
func ExampleAddFinalizer() {
	ctx, c, stop := managerClient()
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "guarded"}}
	check(c.Create(ctx, w))
	editAs("backup", w, func(w *v1.Widget) { w.Finalizers = []string{"example.com/backup"} })

	check(truce.AddFinalizer(ctx, c, w, "example.com/paint"))
	fmt.Println(w.Finalizers)
	check(truce.RemoveFinalizer(ctx, c, w, "example.com/paint"))
	fmt.Println(w.Finalizers)
	// Output:
	// [example.com/backup example.com/paint]
	// [example.com/backup]
}
