package helm

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// lookup is the template function. It reads the server, once in a pass for each
// question, so that renders which are compared have seen the same.
func (p *pass) lookup(ctx context.Context, apiVersion, kind, namespace, name string) (map[string]any, error) {
	question := [4]string{apiVersion, kind, namespace, name}
	answer, ok := p.lookups[question]
	if !ok {
		var err error
		answer, err = p.read(ctx, schema.FromAPIVersionAndKind(apiVersion, kind), namespace, name)
		if apierrors.IsNotFound(err) {
			answer = map[string]any{}
		} else if err != nil {
			return nil, err
		}
		p.lookups[question] = answer
		p.secrets.learn(answer)
	}
	return runtime.DeepCopyJSON(answer), nil
}

func (p *pass) read(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (map[string]any, error) {
	if name != "" {
		obj := operator.NewObject(kind)
		if namespaced, _ := p.client.IsObjectNamespaced(obj); namespaced && namespace == "" {
			return map[string]any{}, nil // As in Helm, which asks and is told that there is none.
		}
		err := p.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj)
		return obj.Object, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := p.reader.List(ctx, list, client.InNamespace(namespace))
	return list.UnstructuredContent(), err
}
