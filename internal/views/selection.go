package views

import (
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// Scope is which objects a list or watch asks for, for those who see the request
// and not the informer behind it.
type Scope struct{ scope scope }

// ParseScope reads the namespace and the selectors of a request.
func ParseScope(target wire.Target, query url.Values) (Scope, error) {
	s, err := parseScope(target, query)
	return Scope{s}, err
}

// MayHold reports whether key, or an object within it, could ever be in the scope.
func (s Scope) MayHold(key overlay.Key) bool { return s.scope.mayHold(key) }

// Filtered reports whether it takes more than an object's key to tell.
func (s Scope) Filtered() bool { return s.scope.filtered() }

// Selects reports whether an object that the scope may hold is known to be in
// it. content returns the whole object, or nil.
func (s Scope) Selects(object metav1.Object, content func() map[string]any) bool {
	holds, known := s.scope.holds(object, content)
	return holds && known
}
