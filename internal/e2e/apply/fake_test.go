package apply_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/truce-k8s/truce"
)

// A reconciler's unit tests must keep working when it adopts Apply.
func TestOnAFakeClient(t *testing.T) {
	ctx, name := t.Context(), metav1.ObjectMeta{Namespace: "default", Name: "it", UID: "given"}
	c := fake.NewClientBuilder().WithScheme(newScheme()).WithStatusSubresource(&Gadget{}).WithReturnManagedFields().Build()
	must(t, c.Create(ctx, &Gadget{ObjectMeta: name, Spec: Spec{Color: "blue", Notes: map[string]string{"a": "b"}}}, client.FieldOwner("manager")))

	desired := &Gadget{ObjectMeta: name, Spec: Spec{Color: "red"}, Status: Status{Phase: "Up"}}
	_ = ownershipError(t, truce.Apply(ctx, c, desired, us))
	var got Gadget
	must(t, truce.Apply(ctx, c, desired, us, truce.Inherit("manager"), truce.Into(&got)))
	equal(t, got.Spec, desired.Spec)

	// The fake of controller-runtime v0.23.0 cannot apply a custom resource's status, for any caller.
	kind, err := c.GroupVersionKindFor(desired)
	must(t, err)
	plain := &unstructured.Unstructured{}
	plain.SetGroupVersionKind(kind)
	plain.SetNamespace(name.Namespace)
	plain.SetName(name.Name)
	stockErr := c.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(plain), client.FieldOwner("manager"))
	err = truce.ApplyStatus(ctx, c, desired, us, truce.TakeFrom("manager"), truce.Into(&got))
	if stockErr != nil {
		equal(t, err, stockErr)
		return
	}
	must(t, err)
	equal(t, got.Status, desired.Status)
}
