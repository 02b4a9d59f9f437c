package helm

import (
	"context"

	"helm.sh/helm/v4/pkg/chart/common"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// lookups answers the template function lookup. It reads the server once for each
// question, so that renders which are compared have seen the same.
type lookups struct {
	client  client.Client
	reader  client.Reader
	secrets *secrets
	answers map[[4]string]map[string]any
	// pastRefusals makes what the role may not read look absent.
	pastRefusals bool
}

func (l *lookups) function(ctx context.Context, served common.VersionSet) func(apiVersion, kind, namespace, name string) (map[string]any, error) {
	return func(apiVersion, kind, namespace, name string) (map[string]any, error) {
		question := [4]string{apiVersion, kind, namespace, name}
		answer, ok := l.answers[question]
		if !ok {
			var err error
			answer, err = l.read(ctx, schema.FromAPIVersionAndKind(apiVersion, kind), namespace, name)
			// As in Helm, an unknown kind is an error only if its API version is unknown too.
			if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) && served.Has(apiVersion) || l.pastRefusals && apierrors.IsForbidden(err) {
				answer = map[string]any{}
			} else if err != nil {
				return nil, err
			}
			l.answers[question] = answer
			l.secrets.learn(answer)
		}
		return runtime.DeepCopyJSON(answer), nil
	}
}

func (l *lookups) read(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (map[string]any, error) {
	if name != "" {
		obj := operator.NewObject(kind)
		if namespaced, _ := l.client.IsObjectNamespaced(obj); namespaced && namespace == "" {
			return map[string]any{}, nil // As in Helm, which asks and is told that there is none.
		}
		err := l.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj)
		return obj.Object, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := l.reader.List(ctx, list, client.InNamespace(namespace))
	return list.UnstructuredContent(), err
}
