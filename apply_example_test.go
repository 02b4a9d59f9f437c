package truce_test

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	v1 "github.com/truce-k8s/truce/internal/testapi"
)

func ExampleApply() {
	ctx, c, stop := managerClient()
	defer stop()
	desired := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "applied"},
		Data:       map[string]string{"color": "red", "size": "small"},
	}
	check(truce.Apply(ctx, c, desired, client.FieldOwner("shop-controller")))

	// What the intent no longer has is removed.
	delete(desired.Data, "size")
	var stored corev1.ConfigMap
	check(truce.Apply(ctx, c, desired, client.FieldOwner("shop-controller"), truce.Into(&stored)))
	fmt.Println(stored.Data)
	// Output: map[color:red]
}

// Two controllers each apply one condition of a Service, and both are stored.
func ExampleApplyStatus() {
	ctx, c, stop := managerClient()
	defer stop()
	name := metav1.ObjectMeta{Namespace: "default", Name: "applied"}
	check(c.Create(ctx, &corev1.Service{ObjectMeta: name, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}))

	var stored corev1.Service
	for controller, condition := range map[string]string{"dns": "Published", "balancer": "Routed"} {
		desired := &corev1.Service{ObjectMeta: name, Status: corev1.ServiceStatus{Conditions: []metav1.Condition{
			{Type: condition, Status: metav1.ConditionTrue, Reason: "Done", LastTransitionTime: metav1.Now()},
		}}}
		check(truce.ApplyStatus(ctx, c, desired, client.FieldOwner(controller), truce.Into(&stored)))
	}
	fmt.Println(len(stored.Status.Conditions))
	// Output: 2
}

// The controller sets a Deployment's first size, and an autoscaler the later ones.
func ExampleLeave() {
	ctx, c, stop := managerClient()
	defer stop()
	ns, name, labels := "default", "autoscaled", map[string]string{"app": "shop"}
	reconcile := func(image string) *appsv1.Deployment {
		spec := appsv1.DeploymentSpec{
			Replicas: ptr.To(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "shop", Image: image}}},
			},
		}
		desired := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Spec: spec}
		err := truce.Apply(ctx, c, desired, client.FieldOwner("shop-controller"), truce.Leave("spec.replicas"))
		check(err)

		var stored appsv1.Deployment
		check(c.Get(ctx, client.ObjectKeyFromObject(desired), &stored))
		fmt.Println(stored.Spec.Template.Spec.Containers[0].Image, *stored.Spec.Replicas)
		return &stored
	}

	editAs("autoscaler", reconcile("shop:1"), func(d *appsv1.Deployment) { *d.Spec.Replicas = 5 })
	reconcile("shop:2")
	// Output:
	// shop:1 2
	// shop:2 5
}

// An earlier release of the controller created the object. Its size is only
// removed once its fields are ours.
func ExampleInherit() {
	ctx, c, stop := managerClient()
	defer stop()
	name := metav1.ObjectMeta{Namespace: "default", Name: "inherited"}
	check(c.Create(ctx, &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "red", "size": "small"}}, client.FieldOwner("manager")))

	controller := client.WithFieldOwner(c, "shop-controller")
	desired := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "red"}}
	var stored corev1.ConfigMap
	check(truce.Apply(ctx, controller, desired, truce.Into(&stored)))
	fmt.Println(stored.Data)
	check(truce.Apply(ctx, controller, desired, truce.Inherit("manager"), truce.Into(&stored)))
	fmt.Println(stored.Data)
	// Output:
	// map[color:red size:small]
	// map[color:red]
}

// A size of 0 looks unset, so it is not sent until it is said to be meant.
func ExampleKeepZero() {
	ctx, c, stop := managerClient()
	defer stop()
	name := metav1.ObjectMeta{Namespace: "default", Name: "emptied"}
	check(c.Create(ctx, &v1.Widget{ObjectMeta: name, Spec: v1.Spec{Color: "red", Size: 3}}, client.FieldOwner("kubectl-create")))

	controller := client.WithFieldOwner(c, "shop-controller")
	desired := &v1.Widget{ObjectMeta: name, Spec: v1.Spec{Color: "red", Size: 0}}
	var stored v1.Widget
	check(truce.Apply(ctx, controller, desired, client.ForceOwnership, truce.Into(&stored)))
	fmt.Println(stored.Spec.Size)
	check(truce.Apply(ctx, controller, desired, client.ForceOwnership, truce.KeepZero("spec.size"), truce.Into(&stored)))
	fmt.Println(stored.Spec.Size)
	// Output:
	// 3
	// 0
}

func ExampleOwnershipError() {
	ctx, c, stop := managerClient()
	defer stop()
	name := metav1.ObjectMeta{Namespace: "default", Name: "contested"}
	theirs := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "blue", "size": "large"}}
	check(c.Create(ctx, theirs, client.FieldOwner("kubectl-create")))

	controller := client.WithFieldOwner(c, "shop-controller")
	desired := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"color": "red", "size": "small"}}
	var conflict *truce.OwnershipError
	if errors.As(truce.Apply(ctx, controller, desired), &conflict) {
		for _, field := range conflict.Fields {
			fmt.Println(field.Path, field.Manager, field.Operation, field.Theirs, field.Ours)
		}
	}

	var stored corev1.ConfigMap
	check(truce.Apply(ctx, controller, desired, truce.Take("data.color"), truce.Leave("data.size"), truce.Into(&stored)))
	fmt.Println(stored.Data)
	// Output:
	// data.color kubectl-create Update "blue" "red"
	// data.size kubectl-create Update "large" "small"
	// map[color:red size:large]
}
