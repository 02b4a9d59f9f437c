package intent_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/truce-k8s/truce/internal/apply/intent"
)

// BenchmarkRequiredZeros has the server ask for a zero in each item of a list.
func BenchmarkRequiredZeros(b *testing.B) {
	for _, items := range []int{300, 3000} {
		b.Run(fmt.Sprint(items), func(b *testing.B) {
			service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: make([]corev1.ServicePort, items)}}
			var missing field.ErrorList
			for i := range items {
				missing = append(missing, field.Required(field.NewPath("spec", "ports").Index(i).Child("port"), ""))
			}
			rejection := apierrors.NewInvalid(schema.GroupKind{}, "s", missing)
			for b.Loop() {
				i := intent.New(service, schema.GroupVersionKind{}, intent.Main, nil)
				if _, err := i.Body(); err != nil || !i.Require(rejection) {
					b.Fatal("no zero was required: ", err)
				}
			}
		})
	}
}
