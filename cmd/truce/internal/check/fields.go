package check

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/object"
)

// A field is one string, number or bool of an object. The zero field is an absent one.
type field struct {
	value  string
	secret bool
}

// emptyString is the value of a field that is there and empty.
const emptyString = `""`

func sameField(a, b field) bool { return a.value == b.value }

// fields are those of one object, by path.
type fields map[string]field

// add keeps every value where masking has made several paths one.
func (f fields) add(path string, added field) {
	if earlier, taken := f[path]; taken {
		values := append(strings.Split(earlier.value, valueSeparator), added.value)
		slices.Sort(values)
		added = field{strings.Join(values, valueSeparator), earlier.secret || added.secret}
	}
	f[path] = added
}

const valueSeparator = "\x00"

// An ignored is one --ignore. Its kind is empty if it is about all kinds.
type ignored struct {
	kind string
	path object.Path
}

var kindPrefix = regexp.MustCompile(`^(\w+):`)

func parseIgnored(text string) (i ignored, err error) {
	path := text
	if match := kindPrefix.FindStringSubmatch(text); match != nil {
		i.kind, path = match[1], text[len(match[0]):]
	}
	if i.path, err = object.ParsePath(path); err != nil {
		return i, fmt.Errorf("--ignore %s: %w", text, err)
	}
	return i, nil
}

func ignores(all []ignored, kind string, path object.Path) bool {
	return slices.ContainsFunc(all, func(i ignored) bool {
		return (i.kind == "" || strings.EqualFold(i.kind, kind)) && len(path) == len(i.path) && path.LeadsTo(i.path)
	})
}

// onlyIgnoredChanged reports whether a change is no activity, as --ignore covers all of it.
func onlyIgnoredChanged(c change, all []ignored) bool {
	if ignores(all, c.object().GetKind(), object.Path{object.Wildcard}) {
		return true
	}
	same := func(all []ignored) bool {
		return maps.EqualFunc(fieldsOf(c.before, all, nil), fieldsOf(c.after, all, nil), sameField)
	}
	return len(all) > 0 && c.before != nil && c.after != nil && same(all) && !same(nil)
}

// isDerived reports whether Kubernetes' own controllers made obj for a workload. How many of
// those come and go depends on timing, and the workload itself says all that the command did.
func isDerived(obj *unstructured.Unstructured) bool {
	return slices.Contains([]string{"Pod", "ReplicaSet", "ControllerRevision"}, obj.GetKind()) &&
		slices.ContainsFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == "kube-controller-manager" && entry.Subresource == ""
		}) && (obj.GetGenerateName() != "" || obj.GetKind() != "Pod")
}

// isJudged leaves out what tells how the cluster got to its state, rather than what the state is.
func isJudged(obj *unstructured.Unstructured) bool {
	return !isDerived(obj) && obj.GroupVersionKind().GroupKind() != crdKind && obj.Object["type"] != "helm.sh/release.v1"
}

var (
	// serverFields differ between any two runs, or are part of the object's identity.
	serverFields = []string{"name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionGracePeriodSeconds", "managedFields"}
	// controlledKinds get their status from Kubernetes' controllers or from the stand-ins.
	controlledKinds = []string{"Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "Pod", "PersistentVolumeClaim", "Namespace"}
)

// fieldsOf lists an object's fields. mask, which may be nil, is applied to each key and string.
func fieldsOf(obj *unstructured.Unstructured, ignored []ignored, mask func(string) string) fields {
	if mask == nil {
		mask = func(text string) string { return text }
	}
	redacted := obj.DeepCopy().Object
	redact.Object(redacted, false)
	w := walker{obj: obj, ignored: ignored, mask: mask, found: fields{}}
	w.walk(nil, obj.Object, redacted)
	return w.found
}

type walker struct {
	obj     *unstructured.Unstructured
	ignored []ignored
	mask    func(string) string
	found   fields
}

// walk goes through value and its redacted copy together, to learn which fields are secret.
func (w walker) walk(path object.Path, value, redacted any) {
	if w.skips(path) {
		return
	}
	_, secret := redacted.(redact.Hidden)
	switch value := value.(type) {
	case nil:
	case object.Map:
		copies, _ := redacted.(object.Map)
		for name, child := range value {
			if !secret {
				redacted = copies[name]
			}
			w.walk(path.Child(w.mask(name)), child, redacted)
		}
	case []any:
		copies, _ := redacted.([]any)
		for i, item := range value {
			if len(copies) == len(value) {
				redacted = copies[i]
			}
			w.walk(path.Child(w.itemKey(path, i, item)), item, redacted)
		}
	case string:
		if w.obj.GetKind() == "Secret" && path[0] == "data" {
			decoded, _ := base64.StdEncoding.DecodeString(value) // The server encoded it.
			value = string(decoded)
		}
		w.found.add(path.String(), field{cmp.Or(w.mask(value), emptyString), secret})
	default:
		w.found.add(path.String(), field{w.mask(fmt.Sprint(value)), secret})
	}
}

func (w walker) skips(path object.Path) bool {
	return len(path) == 1 && (path[0] == "apiVersion" || path[0] == "kind") ||
		len(path) == 2 && path[0] == "metadata" && slices.Contains(serverFields, path[1]) ||
		path.Is("metadata", "annotations", "deployment.kubernetes.io/revision") ||
		path.Is("metadata", "annotations", "deprecated.daemonset.template.generation") ||
		path.Is("status") && slices.Contains(controlledKinds, w.obj.GroupVersionKind().GroupKind().String()) ||
		ignores(w.ignored, w.obj.GetKind(), path)
}

// itemKey names an item by position where order has a meaning. In metadata and status it has
// none, so an item goes by its name, and those that have none are compared as a set.
func (w walker) itemKey(list object.Path, position int, item any) string {
	if list[0] != "metadata" && list[0] != "status" {
		return strconv.Itoa(position)
	}
	named, _ := item.(object.Map)
	for _, name := range []any{named["name"], named["type"]} {
		if name, ok := name.(string); ok {
			return w.mask(name)
		}
	}
	if name, ok := item.(string); ok && object.ListAt(list) == object.Finalizers {
		return w.mask(name)
	}
	return object.Wildcard
}
