package merge

import (
	"fmt"

	"github.com/truce-k8s/truce/internal/object"
)

// ParseIndependent reads a path that a user declares independent, and refuses
// those for which the declaration could have no effect or no safe meaning.
func ParseIndependent(text string) (object.Path, error) {
	path, err := object.ParsePath(text)
	if err != nil {
		return nil, err
	}
	switch {
	case path[0] == object.Wildcard || path[0] == "apiVersion" || path[0] == "kind":
		return nil, fmt.Errorf("path %q: name a field, such as spec.replicas", text)
	case path[0] == "metadata" && (len(path) != 3 || !path[:2].HoldsKeys()):
		return nil, fmt.Errorf("path %q: under metadata, name one label, annotation, finalizer or owner, as in metadata.annotations[example.com/note]", text)
	case len(path) > 3 && path[:2].Is("status", "conditions"):
		return nil, fmt.Errorf("path %q: a condition is independent as a whole, as in status.conditions[Ready]", text)
	}
	return path, nil
}

// ParseDependency reads a path that a user declares writes to depend on.
func ParseDependency(text string) (object.Path, error) {
	path, err := object.ParsePath(text)
	if err == nil && (path[0] == object.Wildcard || isBookkeeping(path[:min(len(path), 2)])) {
		return nil, fmt.Errorf("path %q: name a field, such as status.phase; to depend on all, use StrictFor", text)
	}
	return path, err
}
