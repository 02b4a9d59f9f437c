package logscan

import (
	"cmp"
	"iter"
	"regexp"
	"strings"
)

const capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

func isCapital(c byte) bool { return 'A' <= c && c <= 'Z' }

// Stem is the same for a kind and its plural, with or without group or version:
// for "Ingress" and "ingresses.networking.k8s.io".
func Stem(resource string) string {
	if end := strings.IndexAny(resource, "./"); end >= 0 {
		resource = resource[:end]
	}
	return strings.TrimRight(strings.ToLower(resource), "siey")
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
	return s.before != "" && strings.IndexByte(`"'=[(`, s.before[len(s.before)-1]) >= 0
}

// namespaceInPaths returns the namespace from a path in text that names the object
// itself, and from one that names its likely owner.
func namespaceInPaths(text, resource, name string) (own, owners string) {
	stem := Stem(resource)
	for s := range slashedIn(text) {
		o := s.object(stem)
		sameKind := Stem(o.Resource) == stem
		// Flux's Events and kube-rs write Kind/name.namespace.
		if namespace, ok := strings.CutPrefix(o.Name, name+"."); ok && o.Namespace == "" && o.Resource != "" && isNamespace(namespace) {
			return namespace, ""
		}
		switch {
		case !isNamespace(o.Namespace):
		case sameKind && (o.Name == name || o.Name == ""), o.Resource == "" && o.Name == name:
			return o.Namespace, ""
		case owners == "" && isName(o.Name) && (o.Resource != "" || s.isValue()) && (isNamedAfter(name, o.Name) || isQueueKey(s.before)):
			owners = o.Namespace
		}
	}
	return "", owners
}

// isNamedAfter reports whether a child's name has its owner's in it, between dashes.
func isNamedAfter(child, owner string) bool {
	return strings.Contains("-"+child+"-", "-"+owner+"-")
}

// isQueueKey reports whether text ends where a controller's log gives the key of its work queue.
func isQueueKey(text string) bool {
	text = strings.TrimRight(text, `"'=: `)
	return queueKeys[strings.ToLower(text[len(strings.TrimRight(text, nameBytes+capitals)):])]
}

var queueKeys = set("key", "request", "req", "object", "namespacedname", "sync", "syncing")

// namespacePhrase finds a namespace in a sentence, a command line or the first column of `kubectl get events -A`.
var namespacePhrase = regexp.MustCompile(`\b(?:in|from|on) (?:the )?[Nn]amespace:? ["'\[]?([a-z0-9-]+)|\bin (?:the )?["']?([a-z0-9-]+)["']? namespace\b|` +
	`\b[Nn]amespace(?:: ?["'\[]?| ["'\[])([a-z0-9-]+)| (?:-n|--namespace)[ =]([a-z0-9-]+)|^([a-z0-9-]+)  +\d\w*[smhd] (?:\(x.*?\))? +(?:Warning|Normal) `)

func namespaceInWords(text string) string {
	if !strings.Contains(text, "amespace") && !strings.Contains(text, " -n ") && !strings.Contains(text, "  Warning ") && !strings.Contains(text, "  Normal ") {
		return ""
	}
	if m := namespacePhrase.FindStringSubmatch(text); m != nil && isNamespace(cmp.Or(m[1:]...)) {
		return cmp.Or(m[1:]...)
	}
	return ""
}
