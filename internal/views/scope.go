package views

import (
	"fmt"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// scope is which objects of a resource an informer asks for.
type scope struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
	// byKey are the field terms on name and namespace, which never change, and
	// byContent the others.
	byKey, byContent fields.Requirements
	builtIn          bool
}

func parseScope(target wire.Target, query url.Values) (scope, error) {
	group := target.Resource.Group
	s := scope{namespace: target.Namespace, builtIn: !strings.Contains(group, ".")}
	var err error
	if s.labels, err = labels.Parse(query.Get("labelSelector")); err != nil {
		return scope{}, err
	}
	if s.fields, err = fields.ParseSelector(query.Get("fieldSelector")); err != nil {
		return scope{}, err
	}
	for _, term := range s.fields.Requirements() {
		if term.Field == "metadata.name" || term.Field == "metadata.namespace" {
			s.byKey = append(s.byKey, term)
		} else {
			s.byContent = append(s.byContent, term)
		}
	}
	return s, nil
}

// mayHold reports whether the informer could ever hold key, or an object within it.
func (s scope) mayHold(key overlay.Key) bool {
	if s.namespace != "" && key.Namespace != "" && s.namespace != key.Namespace {
		return false
	}
	for _, term := range s.byKey {
		value := key.Name
		if term.Field == "metadata.namespace" {
			value = key.Namespace
		}
		if value != "" && !satisfies(term, value) {
			return false
		}
	}
	return true
}

// filtered reports whether an object can leave the scope without being deleted.
func (s scope) filtered() bool { return !s.labels.Empty() || len(s.byContent) > 0 }

// holds reports whether an object that it may hold is in the scope, if that can
// be told. content returns the whole object, or nil.
func (s scope) holds(object metav1.Object, content func() map[string]any) (holds, known bool) {
	if !s.labels.Matches(labels.Set(object.GetLabels())) {
		return false, true
	}
	if len(s.byContent) == 0 {
		return true, true
	}
	whole := content()
	for _, term := range s.byContent {
		value, known := s.fieldValue(whole, term.Field)
		if !known || !satisfies(term, value) {
			return false, known
		}
	}
	return true, true
}

// builtInFields are the selectable fields of built-in kinds that are not simply
// the string at that path. One without a path is left to the server.
var builtInFields = map[string]struct{ path, absent string }{
	"name":               {path: "metadata.name"},
	"spec.host":          {path: "spec.nodeName"},
	"spec.hostNetwork":   {path: "spec.hostNetwork", absent: "false"},
	"spec.unschedulable": {path: "spec.unschedulable", absent: "false"},
	"status.replicas":    {path: "status.replicas", absent: "0"},
	"status.successful":  {path: "status.succeeded", absent: "0"},
	"status.podIPs":      {},
	"source":             {},
}

func (s scope) fieldValue(object map[string]any, field string) (value string, known bool) {
	absent := ""
	if special, ok := builtInFields[field]; ok && s.builtIn {
		field, absent = special.path, special.absent
	}
	if object == nil || field == "" {
		return "", false
	}
	found, _, err := unstructured.NestedFieldNoCopy(object, strings.Split(field, ".")...)
	switch found.(type) {
	case nil:
		return absent, err == nil
	case string, bool, int64:
		return fmt.Sprint(found), true
	}
	return "", false
}

func satisfies(term fields.Requirement, value string) bool {
	return (term.Value == value) != (term.Operator == selection.NotEquals)
}

// and joins two selectors, of which the first may be empty.
func and(first, second fields.Selector) fields.Selector {
	if first == nil || first.Empty() {
		return second
	}
	return fields.AndSelectors(first, second)
}
