package operator

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Entry is one item of a watches file, while it is being read.
type Entry struct {
	// Kind is the custom resource's.
	Kind schema.GroupVersionKind

	file   string
	number int
	line   int
	// unread holds the keys that nobody has asked for, as they are spelled.
	unread   map[string]yaml.Node
	problems []error
	warnings []string
}

// Key decodes the entry's key into value, by yaml struct tags, and reports
// whether it was there. Case is ignored, also in the names of a struct's fields,
// as operator-sdk ignores it. A value of the wrong type makes [Load] fail.
func Key[T any](e *Entry, key string, value *T) bool {
	spelled, ok := e.find(key)
	if !ok {
		return false
	}
	node := e.unread[spelled]
	delete(e.unread, spelled)
	if node.ShortTag() == "!!null" {
		return false
	}
	if number, ok := any(value).(*int); ok {
		return e.wholeNumber(key, &node, number)
	}
	if err := respelled(&node, reflect.TypeFor[T]()).Decode(value); err != nil {
		e.problems = append(e.problems, fmt.Errorf("%s: %w", key, plainly(err)))
		return false
	}
	return true
}

// wholeNumber is [Key] for an int. The decoder would refuse "3", as templates write it, and cut 2.7 to 2.
func (e *Entry) wholeNumber(key string, node *yaml.Node, value *int) bool {
	plain := *cmp.Or(node.Alias, node)
	if plain.Kind == yaml.ScalarNode {
		plain.Tag, plain.Style, plain.Value = "", 0, strings.TrimSpace(plain.Value)
	}
	var number float64
	if plain.ShortTag() == "!!null" || plain.Decode(&number) != nil || number != math.Trunc(number) || math.Abs(number) > math.MaxInt32 {
		e.problems = append(e.problems, fmt.Errorf("%s: line %d: expected a whole number", key, node.Line))
		return false
	}
	*value = int(number)
	return true
}

// respelled returns node with its keys spelled as the fields of t are.
func respelled(node *yaml.Node, t reflect.Type) *yaml.Node {
	if t == reflect.TypeFor[yaml.Node]() {
		return node
	}
	result := *cmp.Or(node.Alias, node)
	result.Content = slices.Clone(result.Content)
	for i, child := range result.Content {
		switch {
		case t.Kind() == reflect.Slice && result.Kind == yaml.SequenceNode:
			result.Content[i] = respelled(child, t.Elem())
		case t.Kind() == reflect.Struct && result.Kind == yaml.MappingNode && i%2 == 1:
			key := *result.Content[i-1]
			for _, field := range reflect.VisibleFields(t) {
				if name := cmp.Or(field.Tag.Get("yaml"), strings.ToLower(field.Name)); strings.EqualFold(name, key.Value) {
					key.Value, result.Content[i] = name, respelled(child, field.Type)
				}
			}
			result.Content[i-1] = &key
		}
	}
	return &result
}

func (e *Entry) find(key string) (spelled string, ok bool) {
	if _, ok := e.unread[key]; ok {
		return key, true
	}
	for spelled := range e.unread {
		if strings.EqualFold(spelled, key) {
			return spelled, true
		}
	}
	return "", false
}

// Path resolves a path that the entry gives: from the working directory, or
// from the watches file's folder if it exists only there.
func (e *Entry) Path(path string) string {
	if _, err := os.Stat(path); err == nil || filepath.IsAbs(path) {
		return path
	}
	beside := filepath.Join(filepath.Dir(e.file), path)
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	return path
}

// Warnf notes something that does not stop the operator.
func (e *Entry) Warnf(format string, args ...any) {
	e.warnings = append(e.warnings, e.place()+": "+fmt.Sprintf(format, args...))
}

func (e *Entry) place() string {
	place := fmt.Sprintf("%s:%d: entry %d", e.file, e.line, e.number)
	if e.Kind.Kind != "" {
		place += " (" + e.Kind.Kind + ")"
	}
	return place
}

var (
	typeMismatch = regexp.MustCompile(`(?s)^(line \d+): cannot unmarshal !!(\w+) .*into (.+)$`)
	yamlTypes    = map[string]string{"str": "text", "int": "a number", "float": "a number", "bool": "true or false", "seq": "a list", "map": "a map"}
)

// plainly rewords a decoding error without Go's types, or the value, which may be a secret.
func plainly(err error) error {
	mismatches, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
	}
	parts := typeMismatch.FindStringSubmatch(mismatches.Errors[0])
	if parts == nil {
		return errors.New(mismatches.Errors[0])
	}
	wanted := "a map"
	switch goType := parts[3]; {
	case goType == "string":
		wanted = "text"
	case goType == "bool":
		wanted = "true or false, without quotes"
	case strings.HasPrefix(goType, "int"):
		wanted = "a whole number"
	case strings.HasPrefix(goType, "[]"):
		wanted = "a list"
	}
	found, ok := yamlTypes[parts[2]]
	if !ok {
		found = "a " + parts[2]
	}
	return fmt.Errorf("%s: found %s, expected %s", parts[1], found, wanted)
}
