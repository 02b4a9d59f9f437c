package logscan

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"
)

const capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

func isCapital(c byte) bool { return 'A' <= c && c <= 'Z' }

// Stem is the same for a kind and its plural, with or without group or version:
// for "Ingress" and "ingresses.networking.k8s.io".
func Stem(resource string) string {
	resource, _, _ = strings.Cut(resource, ".")
	resource, _, _ = strings.Cut(resource, "/")
	stem := strings.ToLower(resource)
	for len(stem) > 1 && strings.IndexByte("siey", stem[len(stem)-1]) >= 0 {
		stem = stem[:len(stem)-1]
	}
	return stem
}

// commonKinds are the stems that are taken for a kind, not a namespace, in "word/name".
var commonKinds = func() map[string]bool {
	stems := set("deploy", "svc", "cm", "pvc", "hpa", "helmreleas", "kustomization")
	for resource := range ungrouped {
		stems[Stem(resource)] = true
	}
	return stems
}()

// A slashed is a run of words with slashes between them, and the text around it.
type slashed struct{ before, path, after string }

func isPathByte(c byte) bool { return isNameByte(c) || isCapital(c) || c == '/' || c == '_' }

func slashedIn(text string) iter.Seq[slashed] {
	return func(yield func(slashed) bool) {
		for end := 0; ; {
			i := strings.IndexByte(text[end:], '/')
			if i < 0 {
				return
			}
			start := end + i
			for end = start; end < len(text) && isPathByte(text[end]); {
				end++
			}
			for start > 0 && isPathByte(text[start-1]) {
				start--
			}
			if !yield(slashed{text[:start], strings.TrimRight(text[start:end], "."), text[end:]}) {
				return
			}
		}
	}
}

func cutLast(path string) (rest, last string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func isNamespace(s string) bool {
	return isName(s) && !strings.Contains(s, ".") && countDigits(s) < len(s)
}

// object reads the path as the name of an object, as far as it can be one. stem is
// that of a kind to expect, which then need not have a capital.
func (s slashed) object(stem string) Object {
	isKind := func(word string) bool {
		return word != "" && (isCapital(word[0]) || Stem(word) == stem || commonKinds[Stem(word)] && !strings.HasSuffix(word, "s"))
	}
	rest, name := cutLast(s.path)
	head, second := cutLast(rest)
	_, third := cutLast(head)
	switch {
	case strings.Contains(s.path, "/namespaces/"): // a URL
		_, path, _ := strings.Cut(s.path, "/namespaces/")
		parts := append(strings.SplitN(path, "/", 4), "", "")
		return Object{parts[1], parts[0], parts[2]}
	case isKind(third) && isNamespace(second): // Flux, Argo CD and etcd: Kind/namespace/name
		return Object{third, second, name}
	case isKind(second) && third == head && isNamespace(third): // namespace/Kind/name
		return Object{second, third, name}
	case isKind(second): // kubectl
		return Object{Resource: second, Name: name}
	case strings.HasPrefix(s.after, "  "): // kind/name in a table of Events
	case isNamespace(second) && (second == rest || third == head && strings.HasSuffix(third, "controller")):
		return Object{Namespace: second, Name: name}
	}
	return Object{}
}

// isValue reports whether the path stands alone in quotes or brackets, or after a key.
func (s slashed) isValue() bool {
	return s.before != "" && strings.IndexByte(`"'=[(`, s.before[len(s.before)-1]) >= 0 && (s.after == "" || strings.IndexByte("\"'])\n ", s.after[0]) >= 0)
}

// namespaceInPath returns the namespace from a path in text that names the object.
func namespaceInPath(text, resource, name string) string {
	stem := Stem(resource)
	for s := range slashedIn(text) {
		if !strings.Contains(s.path, name) && !strings.Contains(s.path, "/namespaces/") {
			continue
		}
		o := s.object(stem)
		// Flux's Events and kube-rs write Kind/name.namespace.
		if namespace, ok := strings.CutPrefix(o.Name, name+"."); ok && o.Namespace == "" && o.Resource != "" && isNamespace(namespace) {
			return namespace
		}
		if isNamespace(o.Namespace) && (Stem(o.Resource) == stem && (o.Name == name || o.Name == "") || o.Resource == "" && o.Name == name) {
			return o.Namespace
		}
	}
	return ""
}

// otherSpellings are the ways without a slash in which tools write a namespace and a name.
var otherSpellings = regexp.MustCompile(strings.NewReplacer("NS", `(?P<namespace>[a-z0-9-]+)`, "NAME", `(?P<name>[a-z0-9.-]+)`).Replace(
	`\bNS_NAME_[a-z0-9.]*_[A-Z]` + // the inventory of Flux and kpt
		`|\bNAME_NS\(` + // the kubelet
		`|\{NS NAME\}` + // a Go struct
		`|\b[A-Z]\w+(?:  +NS  +| NS:)NAME` + // Argo CD's table, and Kind namespace:name
		`|"NAME" in "NS"`))

// namespaceBeside returns the namespace from one of otherSpellings of name.
func namespaceBeside(text, name string) string {
	if name == "" || !containsAny(text, name+"_", name+"}", "  "+name, ":"+name, name+`" in`) {
		return ""
	}
	for _, m := range otherSpellings.FindAllStringSubmatch(text, -1) {
		parts := map[string]string{}
		for i, part := range otherSpellings.SubexpNames() {
			parts[part] += m[i]
		}
		if parts["name"] == name && isNamespace(parts["namespace"]) {
			return parts["namespace"]
		}
	}
	return ""
}

// ownersNamespace returns the namespace of the first object in text that is likely
// the one being reconciled: one that stands alone as a value, or after "sync".
func ownersNamespace(text string) string {
	for s := range slashedIn(text) {
		o := s.object("")
		if !isNamespace(o.Namespace) || !isName(o.Name) || strings.HasSuffix(o.Name, ".go") {
			continue
		}
		key := strings.ToLower(strings.TrimRight(s.before, `"'=: [(`))
		key = key[len(strings.TrimRight(key, nameBytes)):]
		if o.Resource != "" || strings.HasPrefix(key, "sync") || s.isValue() && isNamespace(o.Name) && !otherValues.MatchString(key) {
			return o.Namespace
		}
	}
	return ""
}

// otherValues matches the keys whose values have a slash, but are no objects.
var otherValues = regexp.MustCompile(`image|repo|chart|controller|logger|component|caller|file|path|dir|type|accept|version|branch|agent|manager|url|platform|user|reason|msg|message`)

// namespacePhrase finds a namespace in a sentence, a command line or the first column of `kubectl get events -A`.
var namespacePhrase = regexp.MustCompile(`\b(?:in|from|on) (?:the )?[Nn]amespace:? ["'\[]?([a-z0-9-]+)|\bin (?:the )?["']?([a-z0-9-]+)["']? namespace\b|` +
	`\b[Nn]amespace(?:: ?["'\[]?| ["'\[])([a-z0-9-]+)| (?:-n|--namespace)[ =]([a-z0-9-]+)|^([a-z0-9-]+)  +\d\w*[smhd] (?:\(x.*?\))? +(?:Warning|Normal) `)

func namespaceInWords(text string) string {
	if !containsAny(text, "amespace ", "amespace:", " namespace", "-namespace", " -n ", "  Warning ", "  Normal ") {
		return ""
	}
	if m := namespacePhrase.FindStringSubmatch(text); m != nil && isNamespace(cmp.Or(m[1:]...)) {
		return cmp.Or(m[1:]...)
	}
	return ""
}

// containsAny spares running a pattern where none of its cues is there.
func containsAny(text string, cues ...string) bool {
	return slices.ContainsFunc(cues, func(cue string) bool { return strings.Contains(text, cue) })
}
