package proxy

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

var secretsResource = schema.GroupResource{Resource: "secrets"}

// learn notes the values of a Secret that passes, so that the history of no other object shows them.
func (p *Proxy) learn(resource schema.GroupVersionResource, body wire.Body) {
	if !p.opts.Trace || resource.GroupResource() != secretsResource {
		return
	}
	// A Helm release is an archive that nothing quotes, and there can be hundreds of megabytes of them.
	if content, err := body.Content(); err == nil && content["type"] != "helm.sh/release.v1" {
		p.secrets.LearnSecret(content)
	}
}

var secretFields = []string{"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"}

// redacted returns copies of an object's versions that are fit to show, and still compare.
func (p *Proxy) redacted(key Key, versions ...object.Map) []object.Map {
	isSecret, known := key.Resource == secretsResource, &p.secrets
	if !p.opts.Trace {
		known = &redact.Secrets{}
	}
	copies := make([]object.Map, len(versions))
	for i, v := range versions {
		if copies[i] = runtime.DeepCopyJSON(v); isSecret {
			// The server drops a misspelt field, such as string_data, but it has the values.
			maps.DeleteFunc(copies[i], func(name string, _ any) bool { return !slices.Contains(secretFields, name) })
		}
		known.Learn(v)
	}
	for _, v := range copies {
		known.Redact(v, isSecret)
	}
	return copies
}
