package commit

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// Normalize puts a function's result into the form in which the server would store it,
// because the next function of the batch gets that result as if it were the stored object.
//
// A Secret's stringData moves into its data. An unstructured object gets JSON's types:
// Update takes an int or a []string there, and DeepCopy panics on them.
func Normalize(obj client.Object) error {
	if secret, ok := obj.(*corev1.Secret); ok {
		for key, text := range secret.StringData {
			if secret.Data == nil {
				secret.Data = map[string][]byte{}
			}
			secret.Data[key] = []byte(text)
		}
		secret.StringData = nil
	}
	untyped, ok := obj.(runtime.Unstructured)
	if !ok {
		return nil
	}
	content, err := object.Normalize(untyped.UnstructuredContent())
	if err != nil {
		return err
	}
	untyped.SetUnstructuredContent(content)
	if obj.GetObjectKind().GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Secret") {
		return object.FoldStringData(content)
	}
	return nil
}
