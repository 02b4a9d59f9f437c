package check

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/object"
)

// A condition is the value of --wait. The zero condition is always met.
type condition struct {
	path, value string
	// generation is the path of the generation that the condition was set for.
	generation string
}

var conditionSyntax = regexp.MustCompile(`^(?:(?:condition=)?([\w/-]+|[\w.-]+/[\w.-]+)(?:=(\w+))?|(?:jsonpath=)?\{?(\.?\w+[.\[][^=}]+)\}?=(.+))$`)

// parseCondition reads Ready, Ready=False and status.phase=Running, and kubectl wait's spellings of them.
func parseCondition(text string) (condition, error) {
	match := conditionSyntax.FindStringSubmatch(text)
	switch {
	case text == "":
		return condition{}, nil
	case match == nil:
		return condition{}, fmt.Errorf("--wait %q is neither a condition, such as Ready, nor a field and its value, such as status.phase=Running", text)
	case match[1] != "":
		item := object.Path{"status", "conditions", match[1]}
		return condition{item.Child("status").String(), cmp.Or(match[2], "True"), item.Child("observedGeneration").String()}, nil
	}
	path, err := object.ParsePath(match[3])
	if err != nil {
		return condition{}, fmt.Errorf("--wait: %w", err)
	}
	return condition{path.String(), match[4], "status.observedGeneration"}, nil
}

// isMet is true if some of the objects meet the condition, and so do all others of their kinds.
func (c condition) isMet(s snapshot, keys []key) bool {
	if c.path == "" {
		return true
	}
	meets := func(k key) bool { return s.live[k] != nil && c.holdsFor(s.live[k]) }
	met := slices.DeleteFunc(slices.Clone(keys), func(k key) bool { return !meets(k) })
	return len(met) > 0 && !slices.ContainsFunc(keys, func(k key) bool {
		return !meets(k) && slices.ContainsFunc(met, func(other key) bool { return other.resource == k.resource })
	})
}

func (c condition) holdsFor(obj *unstructured.Unstructured) (holds bool) {
	for path, f := range fieldsOf(obj, nil, nil) {
		if (strings.EqualFold(path, c.generation) || path == "status.observedGeneration") && f.value != fmt.Sprint(obj.GetGeneration()) {
			return false
		}
		holds = holds || strings.EqualFold(path, c.path) && strings.EqualFold(f.value, c.value)
	}
	return holds
}
