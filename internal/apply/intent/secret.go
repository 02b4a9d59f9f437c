package intent

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var secretKind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}

// InBody returns the pattern for where p's fields are in a body of kind.
func (p Pattern) InBody(kind schema.GroupVersionKind) Pattern {
	if kind == secretKind && p[0] == "stringData" {
		return append(Pattern{"data"}, p[1:]...)
	}
	return p
}
