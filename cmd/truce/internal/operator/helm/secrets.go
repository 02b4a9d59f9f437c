package helm

import (
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

// maxManifest keeps a resource well within what etcd stores.
const maxManifest = 512 << 10

// secrets are the texts that must not reach status, logs or Events. The zero value is ready for use.
type secrets struct {
	// known are in a Secret, or are the operator's own credentials. all also has the credentials
	// in the resource's spec, which its status may show, since whoever reads one can read the other.
	known, all redact.Secrets
}

// allow takes names that are public already, so that a value that is part of one is not hidden.
func (s *secrets) allow(names ...string) {
	s.known.Allow(names...)
	s.all.Allow(names...)
}

func (s *secrets) add(values ...string) {
	s.known.Add(values...)
	s.all.Add(values...)
}

// learn takes the values of the Secrets in obj, at any depth.
func (s *secrets) learn(obj map[string]any) {
	s.known.Learn(obj)
	s.all.Learn(obj)
}

// suspect takes the credentials in a chart's values, or every value. A render
// that fails has made no Secrets to learn from, and its error can quote any value.
func (s *secrets) suspect(values map[string]any, every bool) {
	if every {
		values = map[string]any{"secret": values}
	}
	s.all.Add(redact.Credentials(values)...)
}

// addOverridden takes the operator's own credentials: those of its environment, and those that
// values has where overrides has a key. A stored revision has the overrides of its own time.
func (s *secrets) addOverridden(overrides, values map[string]any) {
	s.add(operator.OwnCredentials()...)
	s.add(redact.Credentials(overridden(overrides, values))...)
}

func overridden(overrides, values map[string]any) map[string]any {
	found := map[string]any{}
	for key, override := range overrides {
		found[key] = values[key]
		if deeper, ok := override.(map[string]any); ok {
			inner, _ := values[key].(map[string]any)
			found[key] = overridden(deeper, inner)
		}
	}
	return found
}

// within returns the known values that text holds.
func (s *secrets) within(text string) []string { return s.known.Found(text) }

// hide returns an error's text, fit for status, the log and Events.
func (s *secrets) hide(text string) string { return s.all.Hide(text) }

func blank(text string, values []string) string {
	var s redact.Secrets
	s.Add(values...)
	return s.Hide(text)
}

// publicNotes returns r's notes, fit for status.
func (s *secrets) publicNotes(r *revision) string {
	template := ""
	for _, file := range r.Chart.Templates {
		if file.Name == "templates/NOTES.txt" {
			template = string(file.Data)
		}
	}
	return s.known.HideRendered(r.Info.Notes, template)
}

// publicManifest returns a manifest fit for status. It still parses, and names every object.
func (s *secrets) publicManifest(r *revision) string {
	var out strings.Builder
	for _, document := range documents(r.Manifest) {
		if strings.Contains(document, secretKind.Kind) || s.known.Hide(document) != document {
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
	s.known.Redact(content, false)
	if string(toJSON(content)) == before && s.known.Hide(document) == document {
		return document
	}
	text, _ := yaml.JSONToYAML(toJSON(content))
	return sourceComment + sourceOf(document) + "\n" + string(text)
}
