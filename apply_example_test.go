package truce_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/truce-k8s/truce"
)

func ExampleApply() {
	ctx, c := context.Background(), fake.NewClientBuilder().Build() // Or mgr.GetClient().
	desired := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"},
		Data:       map[string]string{"color": "red", "size": "small"},
	}
	if err := truce.Apply(ctx, c, desired, client.FieldOwner("shop-controller")); err != nil {
		log.Fatal(err)
	}

	// What the intent no longer has is removed.
	delete(desired.Data, "size")
	var stored corev1.ConfigMap
	if err := truce.Apply(ctx, c, desired, client.FieldOwner("shop-controller"), truce.Into(&stored)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(stored.Data)
	// Output: map[color:red]
}

func ExampleApplyStatus() {
	name := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	ctx, c := context.Background(), fake.NewClientBuilder().WithObjects(&corev1.Pod{ObjectMeta: name}).Build()

	desired := &corev1.Pod{ObjectMeta: name, Status: corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: "example.com/Registered", Status: corev1.ConditionTrue}},
	}}
	var stored corev1.Pod
	if err := truce.ApplyStatus(ctx, c, desired, client.FieldOwner("balancer"), truce.Into(&stored)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(stored.Status.Conditions[0].Type)
	// Output: example.com/Registered
}

func ExampleOwnershipError() {
	ctx, c := context.Background(), fake.NewClientBuilder().Build()
	name := metav1.ObjectMeta{Namespace: "shop", Name: "settings"}
	theirs := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "blue", "size": "large"}}
	if err := c.Create(ctx, theirs, client.FieldOwner("kubectl-create")); err != nil {
		log.Fatal(err)
	}

	controller := client.WithFieldOwner(c, "shop-controller")
	desired := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "red", "size": "small"}}
	if conflict, ok := errors.AsType[*truce.OwnershipError](truce.Apply(ctx, controller, desired)); ok {
		for _, field := range conflict.Fields {
			fmt.Println(field.Path, field.Manager, field.Operation, field.Theirs, field.Ours)
		}
	}

	var stored corev1.ConfigMap
	if err := truce.Apply(ctx, controller, desired, truce.Take("data.color"), truce.Leave("data.size"), truce.Into(&stored)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(stored.Data)
	// Output:
	// data.color kubectl-create Update "blue" "red"
	// data.size kubectl-create Update "large" "small"
	// map[color:red size:large]
}
