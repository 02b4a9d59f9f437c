package helm

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// minSecret is the length from which a value is looked for in other text.
	// Shorter ones occur by chance, and blanking them there would tell what they are.
	minSecret = 4
	// maxManifest keeps a resource well within what etcd stores.
	maxManifest = 512 << 10
)

var (
	secretKey   = regexp.MustCompile(`(?i)passw|secret|token|credential|key$`)
	secretsName = regexp.MustCompile(`(?i)name$|ref$|^existing`)
)

// secrets are the texts that must not reach status, logs or Events. The zero value is ready for use.
type secrets struct {
	// values maps each text to whether it is known to be in a Secret. The others are only suspected.
	values map[string]bool
	// names are public already, so a value that is part of one is not hidden.
	names []string
}

func (s *secrets) allow(names ...string) { s.names = append(s.names, names...) }

func (s *secrets) add(values ...string) {
	for _, value := range values {
		s.put(value, true)
	}
}

func (s *secrets) put(value string, known bool) {
	if len(value) < minSecret {
		return
	}
	if s.values == nil {
		s.values = map[string]bool{}
	}
	for _, form := range operator.Spellings(value) {
		if len(form) >= minSecret {
			s.values[form] = s.values[form] || known
		}
	}
}

// learn takes the values of a Secret, or of a list of them. It ignores anything else.
func (s *secrets) learn(obj map[string]any) {
	items, _ := obj["items"].([]any)
	for _, item := range items {
		item, _ := item.(map[string]any)
		s.learn(item)
	}
	if obj["kind"] != secretKind.Kind {
		return
	}
	s.add(operator.SecretValues(obj)...)
}

// suspect takes the values under keys that sound secret. A render that fails has
// made no Secrets to learn from, and its error can quote any value.
func (s *secrets) suspect(value any, under bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			s.suspect(child, (under || secretKey.MatchString(key)) && !secretsName.MatchString(key))
		}
	case []any:
		for _, child := range value {
			s.suspect(child, under)
		}
	case string:
		if under {
			s.put(value, false)
		}
	}
}

// found returns the values that text holds, longest first.
func (s *secrets) found(text string, suspected bool) []string {
	values := slices.DeleteFunc(slices.Collect(maps.Keys(s.values)), func(value string) bool {
		return !suspected && !s.values[value] || !strings.Contains(text, value) ||
			slices.ContainsFunc(s.names, func(name string) bool { return strings.Contains(name, value) })
	})
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return values
}

// within returns the values of Secrets that text holds.
func (s *secrets) within(text string) []string { return s.found(text, false) }

func (s *secrets) hide(text string) string { return blank(text, s.found(text, true)) }

func blank(text string, values []string) string { return operator.Hide(text, values, "") }

// publicNotes returns r's notes, fit for status.
func (s *secrets) publicNotes(r *revision) string {
	template := ""
	for _, file := range r.Chart.Templates {
		if file.Name == "templates/NOTES.txt" {
			template = string(file.Data)
		}
	}
	return operator.Hide(r.Info.Notes, s.within(r.Info.Notes), template)
}

// publicManifest returns a manifest fit for status. It still parses, and names every object.
func (s *secrets) publicManifest(r *revision) string {
	var out strings.Builder
	for _, document := range documents(r.Manifest) {
		if strings.Contains(document, secretKind.Kind) || len(s.within(document)) > 0 {
			document = s.publicDocument(document)
		}
		out.WriteString("---\n" + strings.TrimRight(document, "\n") + "\n")
	}
	if out.Len() <= maxManifest {
		return out.String()
	}
	out.Reset()
	for _, o := range r.objects {
		outline := operator.NewObject(o.kind)
		outline.SetNamespace(o.namespace)
		outline.SetName(o.name)
		out.WriteString("---\n" + string(toJSON(outline.Object)) + "\n")
	}
	return out.String()
}

func (s *secrets) publicDocument(document string) string {
	content, _ := parseDocument(document) // The manifest has been parsed before.
	before := string(toJSON(content))
	obj := unstructured.Unstructured{Object: content}
	kind, apiVersion := obj.GetKind(), obj.GetAPIVersion()
	s.blankLeaves(content)
	if kind != "" {
		obj.SetKind(kind)
		obj.SetAPIVersion(apiVersion)
	}
	safe.Redact(content, false)
	if string(toJSON(content)) == before && len(s.within(document)) == 0 {
		return document
	}
	text, _ := yaml.JSONToYAML(toJSON(content))
	return sourceComment + sourceOf(document) + "\n" + string(text)
}

func (s *secrets) blankLeaves(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if key != "kind" {
				value[key] = s.blankLeaves(child)
			}
		}
	case []any:
		for i, child := range value {
			value[i] = s.blankLeaves(child)
		}
	case string:
		return blank(value, s.within(value))
	}
	return value
}
