package differentialtest

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/testapi"
)

// A kind has the fields that programs change.
type kind struct {
	schema.GroupVersionKind
	builtIn bool
	// base is what every object of the kind has.
	base func() object.Map
	// counter is a number in the spec, or "" if there is none.
	counter string
	lists   []list
}

// A list has items that differ by the field key, or are strings if that is "".
type list struct {
	path, key string
	shared    bool
	item      func(name string, value int64) any
}

var (
	finalizers = list{"metadata.finalizers", "", true, func(name string, _ int64) any { return name }}
	owners     = list{"metadata.ownerReferences", "uid", true, func(name string, value int64) any {
		return object.Map{"apiVersion": "v1", "kind": "Node", "name": name, "uid": name, "blockOwnerDeletion": value%2 == 1}
	}}
	conditions = list{"status.conditions", "type", true, func(name string, value int64) any {
		return object.Map{"type": name, "status": "True", "reason": "Set", "message": "m", "lastTransitionTime": fmt.Sprintf("2020-01-01T00:00:0%dZ", value)}
	}}
	// The server merges containers by name in a strategic patch, and adds defaults to them.
	containers = list{"spec.template.spec.containers", "name", false, func(name string, value int64) any {
		return object.Map{"name": name, "image": fmt.Sprint("image:", value)}
	}}
	// Tolerations have no key that the server knows of.
	tolerations = list{"spec.template.spec.tolerations", "key", false, func(name string, value int64) any {
		return object.Map{"key": name, "effect": "NoExecute", "tolerationSeconds": value}
	}}
	taints = list{"spec.taints", "key", true, func(name string, value int64) any {
		return object.Map{"key": name, "effect": "NoSchedule", "value": fmt.Sprint(value)}
	}}
)

var kinds = []kind{
	{
		GroupVersionKind: testapi.GroupVersion.WithKind("Widget"), counter: "spec.size", lists: []list{finalizers, owners, conditions},
		// The Go type lacks this field.
		base: func() object.Map { return object.Map{"spec": object.Map{"extra": "stored"}} },
	},
	{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("Deployment"), builtIn: true, counter: "spec.replicas",
		lists: []list{finalizers, conditions, containers, containers, tolerations},
		base: func() object.Map {
			return object.Map{"spec": object.Map{
				"selector": object.Map{"matchLabels": object.Map{"app": "a"}},
				"template": object.Map{"metadata": object.Map{"labels": object.Map{"app": "a"}}, "spec": object.Map{"containers": []any{containers.item("main", 0)}}},
			}}
		},
	},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Node"), builtIn: true, lists: []list{taints, conditions}, base: func() object.Map { return object.Map{} }},
}

func (l list) in(content object.Map) []any {
	items, _, _ := unstructured.NestedSlice(content, strings.Split(l.path, ".")...)
	return items
}

func (l list) nameOf(item any) string {
	if fields, ok := item.(object.Map); ok {
		item = fields[l.key]
	}
	return strings.TrimPrefix(fmt.Sprint(item), "example.com/")
}

type action string

const (
	appendItem  action = "append"
	prependItem action = "prepend"
	removeItem  action = "remove"
	setCounter  action = "count"
	setLabel    action = "label"
	// pause makes a program leave the object alone, and records the counter that it saw.
	pause action = "pause"
)

// An edit changes one thing, and changes nothing if it is made again.
type edit struct {
	action action
	// list is zero unless the action is on an item.
	list  list
	name  string
	value int64
}

func (e edit) String() string {
	return fmt.Sprintf("%s %s[%s]=%d", e.action, e.list.path, e.name, e.value)
}

func (e edit) inStatus() bool { return strings.HasPrefix(e.list.path, "status") }

func (e edit) item() any {
	if e.list.key == "" {
		return e.list.item("example.com/"+e.name, e.value)
	}
	return e.list.item(e.name, e.value)
}

// place returns the position of the edit's item in content, or -1.
func (e edit) place(content object.Map) int {
	return slices.IndexFunc(e.list.in(content), func(item any) bool { return e.list.nameOf(item) == e.name })
}

func (e edit) apply(k kind, content object.Map) {
	items, at := e.list.in(content), e.place(content)
	switch {
	case e.action == pause:
		seen, _, _ := unstructured.NestedInt64(content, strings.Split(k.counter, ".")...)
		set(content, "metadata.annotations.paused", fmt.Sprint(seen))
	case e.action == setCounter && k.counter != "":
		set(content, k.counter, e.value)
	case e.list.path == "":
		set(content, "metadata.labels."+e.name, fmt.Sprint(e.value))
	case e.action == removeItem && at >= 0:
		set(content, e.list.path, slices.Delete(items, at, at+1))
	case e.action == removeItem:
	case at >= 0:
		items[at] = withFields(items[at], e.item())
		set(content, e.list.path, items)
	case e.action == prependItem:
		set(content, e.list.path, append([]any{e.item()}, items...))
	default:
		set(content, e.list.path, append(items, e.item()))
	}
}

// withFields keeps the server's defaults of an item, as a reconciler that changes a field does.
func withFields(item, changed any) any {
	if fields, ok := changed.(object.Map); ok {
		stored, _ := item.(object.Map)
		return object.Fill(fields, stored)
	}
	return changed
}

func set(content object.Map, path string, value any) {
	_ = unstructured.SetNestedField(content, value, strings.Split(path, ".")...) // Each path leads through maps.
}

func isPaused(content object.Map) bool {
	_, paused, _ := unstructured.NestedString(content, "metadata", "annotations", "paused")
	return paused
}
