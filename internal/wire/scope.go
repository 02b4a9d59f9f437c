package wire

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
)

// Scope is which objects of a resource a list or watch asks for.
type Scope struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
	// byKey are the field terms on name and namespace, which never change, and
	// byContent the others.
	byKey, byContent fields.Requirements
	builtIn          bool
	shard            string
	shards           []*shardRange
}

// ParseScope reads the namespace and the selectors of a request.
func ParseScope(target Target, query url.Values) (Scope, error) {
	group := target.Resource.Group
	s := Scope{namespace: target.Namespace, builtIn: !strings.Contains(group, ".")}
	if s.shard = query.Get("shardSelector"); s.shard != "" {
		s.shards = parseShards(s.shard)
	}
	var err error
	if s.labels, err = labels.Parse(query.Get("labelSelector")); err != nil {
		return Scope{}, err
	}
	if s.fields, err = fields.ParseSelector(query.Get("fieldSelector")); err != nil {
		return Scope{}, err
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

// Namespace returns the one that the request names, or "".
func (s *Scope) Namespace() string { return s.namespace }

// MayHold reports whether key, or an object within it, could ever be in the scope.
func (s *Scope) MayHold(key types.NamespacedName) bool {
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

// Selectors returns the label, field and shard selectors, for people to read.
func (s *Scope) Selectors() string {
	return strings.Join(slices.DeleteFunc([]string{s.labels.String(), s.fields.String(), s.shard}, func(text string) bool { return text == "" }), ",")
}

// Filtered reports whether an object can leave the scope without being deleted.
func (s *Scope) Filtered() bool { return !s.labels.Empty() || len(s.byContent) > 0 }

// Selects reports whether an object that the scope may hold is known to be in
// it. content returns the whole object, or nil.
func (s *Scope) Selects(object metav1.Object, content func() map[string]any) bool {
	holds, known := s.Holds(object, content)
	return holds && known
}

// Holds is Selects, and tells "no" from "not known".
func (s *Scope) Holds(object metav1.Object, content func() map[string]any) (holds, known bool) {
	if !s.labels.Matches(labels.Set(object.GetLabels())) {
		return false, true
	}
	if holds, known = s.InShard(object); !holds || len(s.byContent) == 0 {
		return holds, known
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

func (s *Scope) fieldValue(object map[string]any, field string) (value string, known bool) {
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

// FieldsWithName returns the scope's field selector, narrowed to one name.
func (s *Scope) FieldsWithName(name string) fields.Selector {
	named := fields.OneTermEqualSelector("metadata.name", name)
	if s.fields.Empty() {
		return named
	}
	return fields.AndSelectors(s.fields, named)
}
