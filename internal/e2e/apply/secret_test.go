package apply_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
)

func TestStringDataIsOwnedAsData(t *testing.T) {
	o := newOperator(t)
	desired := &corev1.Secret{
		ObjectMeta: o.meta(),
		Data:       map[string][]byte{"host": []byte("db"), "user": []byte("overridden")},
		StringData: map[string]string{"user": "app", "password": "first", "token": "old"},
	}
	o.apply(desired)
	delete(desired.StringData, "token")
	o.apply(desired)
	want := map[string][]byte{"host": []byte("db"), "user": []byte("app"), "password": []byte("first")}
	equal(t, stored[corev1.Secret](o).Data, want)

	must(t, o.patch("rotator", &corev1.Secret{}, `{"stringData": {"password": "rotated"}}`))
	want["password"] = []byte("rotated")
	equal(t, ownershipError(t, o.try(desired)).Fields[0].Path, "data.password")
	for _, path := range []string{"data.password", "stringData.password"} {
		o.apply(desired, client.ForceOwnership, truce.Leave(path))
		equal(t, stored[corev1.Secret](o).Data, want)
	}
}

func TestASecretValueOfTheWrongTypeIsNotQuoted(t *testing.T) {
	o := newOperator(t)
	for _, field := range []string{"data", "stringData"} {
		for _, values := range []any{map[string]any{"pin": 271828}, map[string]any{"pin": []any{"271828"}}, "271828"} {
			desired := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"namespace": o.Namespace, "name": "it"}, field: values,
			}}
			if err := o.try(desired); err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "271828") {
				t.Errorf("want an error that names %s and shows no value, got %v", field, err)
			}
		}
	}
}
