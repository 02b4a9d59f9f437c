package truce_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
)

// A subject is a kind, a Go type and an encoding to run the same test on.
type subject struct {
	name     string
	kind     schema.GroupVersionKind
	resource string
	untyped  bool
	json     bool
	// spec and status each name two integer fields.
	spec, status [2]string
}

func subjects() []subject {
	custom := subject{kind: widgetKind, resource: "widgets", spec: [2]string{"spec.size", "spec.replicas"}, status: [2]string{"status.count", "status.total"}}
	builtIn := subject{
		kind: appsv1.SchemeGroupVersion.WithKind("Deployment"), resource: "deployments",
		spec: [2]string{"spec.minReadySeconds", "spec.replicas"}, status: [2]string{"status.replicas", "status.collisionCount"},
	}
	with := func(s subject, name string, untyped, json bool) subject {
		s.name, s.untyped, s.json = name, untyped, json
		return s
	}
	return []subject{
		with(custom, "custom typed", false, false),
		with(custom, "custom unstructured", true, false),
		with(builtIn, "built-in protobuf", false, false),
		with(builtIn, "built-in JSON", false, true),
		with(builtIn, "built-in unstructured", true, false),
	}
}

// eachSubject runs test with a manager of its own, whose cache is frozen.
func eachSubject(t *testing.T, test func(t *testing.T, o *operator, s subject), opts ...truce.Option) {
	t.Parallel()
	for _, s := range subjects() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			if s.json {
				env.Config.ContentType = runtime.ContentTypeJSON
			}
			o := startOn(t, env, func(options *manager.Options) { options.Client.Cache = &client.CacheOptions{Unstructured: true} }, opts...)
			o.freeze(s.resource, s.empty(t))
			test(t, o, s)
		})
	}
}

func (s subject) empty(t *testing.T) client.Object {
	if s.untyped {
		return s.emptyUntyped()
	}
	obj, err := cluster.Scheme.New(s.kind)
	must(t, err)
	return obj.(client.Object)
}

func (s subject) emptyUntyped() *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(s.kind)
	return u
}

func (s subject) emptyList(t *testing.T) client.ObjectList {
	kind := s.kind.GroupVersion().WithKind(s.kind.Kind + "List")
	if s.untyped {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind)
		return list
	}
	list, err := cluster.Scheme.New(kind)
	must(t, err)
	return list.(client.ObjectList)
}

// valid returns an object that the server accepts.
func (s subject) valid(o *operator, name string) client.Object {
	var typed client.Object = o.widget(name)
	if s.kind.Kind == "Deployment" {
		pods := map[string]string{"app": "a"}
		typed = &appsv1.Deployment{ObjectMeta: o.meta(name), Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pods},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pods},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}},
			},
		}}
	}
	obj := s.empty(o.t)
	s.fill(o.t, obj, s.content(o.t, typed))
	return obj
}

func (s subject) content(t *testing.T, obj client.Object) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
	must(t, err)
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(s.kind)
	return u
}

func (s subject) fill(t *testing.T, obj client.Object, u *unstructured.Unstructured) {
	if untyped, ok := obj.(*unstructured.Unstructured); ok {
		untyped.Object = u.Object
		return
	}
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, obj))
}

// edit changes obj, whatever its Go type.
func (s subject) edit(t *testing.T, obj client.Object, e edit) {
	u := s.content(t, obj)
	e.apply(u)
	s.fill(t, obj, u)
}

// An edit is a change that can be made and then looked for.
type edit struct {
	path   string
	status bool
	apply  func(*unstructured.Unstructured)
	holds  func(*unstructured.Unstructured) bool
}

func setInt(path string, value int64) edit {
	steps := strings.Split(path, ".")
	return edit{
		path: path, status: steps[0] == "status",
		apply: func(u *unstructured.Unstructured) { _ = unstructured.SetNestedField(u.Object, value, steps...) },
		holds: func(u *unstructured.Unstructured) bool {
			got, _, _ := unstructured.NestedInt64(u.Object, steps...)
			return got == value
		},
	}
}

func setLabel(key string) edit {
	return edit{
		path: "metadata.labels[" + key + "]",
		apply: func(u *unstructured.Unstructured) {
			_ = unstructured.SetNestedField(u.Object, "yes", "metadata", "labels", key)
		},
		holds: func(u *unstructured.Unstructured) bool { return u.GetLabels()[key] == "yes" },
	}
}

// setItem adds an item to a list, or with present false removes it.
func setItem[Item string | map[string]any](list, key string, item Item, present bool) edit {
	steps := strings.Split(list, ".")
	split := func(u *unstructured.Unstructured) (others []any, found bool) {
		items, _, _ := unstructured.NestedSlice(u.Object, steps...)
		for _, other := range items {
			if strings.Contains(fmt.Sprint(other), key) {
				found = true
			} else {
				others = append(others, other)
			}
		}
		return others, found
	}
	return edit{
		path: list + "[" + key + "]", status: steps[0] == "status",
		apply: func(u *unstructured.Unstructured) {
			items, _ := split(u)
			if present {
				items = append(items, item)
			}
			_ = unstructured.SetNestedSlice(u.Object, items, steps...)
		},
		holds: func(u *unstructured.Unstructured) bool {
			_, found := split(u)
			return found == present
		},
	}
}

func setFinalizer(name string, present bool) edit {
	return setItem("metadata.finalizers", "example.com/"+name, "example.com/"+name, present)
}

func setOwner(name string, present bool) edit {
	return setItem("metadata.ownerReferences", "uid-"+name, map[string]any{"apiVersion": "v1", "kind": "Node", "name": name, "uid": "uid-" + name}, present)
}

func setCondition(name string) edit {
	return setItem("status.conditions", name, map[string]any{"type": name, "status": "True", "reason": "Tested", "lastTransitionTime": "2020-01-01T00:00:00Z"}, true)
}
