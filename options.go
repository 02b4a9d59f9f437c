package truce

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
)

// defaultBaseMemory bounds the versions that were read outside a [Reconciler] and
// that the cache no longer holds.
const defaultBaseMemory = 4 << 20

// An Option configures [NewManager].
type Option struct {
	name  string
	apply func(*settings) error
}

type settings struct {
	scheme      *runtime.Scheme
	strictAll   bool
	strict      sets.Set[schema.GroupKind]
	independent map[schema.GroupVersionKind][]object.Path
	observeOnly bool
	baseMemory  int
}

func newSettings(scheme *runtime.Scheme, opts []Option) (*settings, error) {
	s := &settings{
		scheme:      scheme,
		strict:      sets.Set[schema.GroupKind]{},
		independent: map[schema.GroupVersionKind][]object.Path{},
		baseMemory:  defaultBaseMemory,
	}
	for i, opt := range opts {
		if opt.apply == nil {
			return nil, fmt.Errorf("truce: option %d is the zero Option", i+1)
		}
		if err := opt.apply(s); err != nil {
			return nil, fmt.Errorf("truce: option %s: %w", opt.name, err)
		}
	}
	for kind := range s.independent {
		if s.isStrict(kind) {
			return nil, fmt.Errorf("truce: option Independent: %s is never merged, by StrictFor or StrictForAll", kind.Kind)
		}
	}
	return s, nil
}

func (s *settings) isStrict(kind schema.GroupVersionKind) bool {
	return s.strictAll || s.strict.Has(kind.GroupKind())
}

func (s *settings) kindOf(obj client.Object) (schema.GroupVersionKind, error) {
	if isNil(obj) {
		return schema.GroupVersionKind{}, errors.New("the object is nil")
	}
	return apiutil.GVKForObject(obj, s.scheme)
}

// StrictFor turns merging off for the kinds of objs, in all their versions.
func StrictFor(objs ...client.Object) Option {
	return Option{"StrictFor", func(s *settings) error {
		if len(objs) == 0 {
			return errors.New("no kind is given; StrictForAll covers all")
		}
		for _, obj := range objs {
			kind, err := s.kindOf(obj)
			if err != nil {
				return err
			}
			s.strict.Insert(kind.GroupKind())
		}
		return nil
	}}
}

// StrictForAll turns merging off. Reads still show the process's own writes.
func StrictForAll() Option {
	return Option{"StrictForAll", func(s *settings) error {
		s.strictAll = true
		return nil
	}}
}

// ObserveOnly merges nothing, and reports what would have been merged: in the
// log, in the conflict's text, and as refusals by the rule "observe-only".
func ObserveOnly() Option {
	return Option{"ObserveOnly", func(s *settings) error {
		s.observeOnly = true
		return nil
	}}
}

// Independent declares that, in obj's kind and version, each of paths has no
// bearing on the rest of the object, nor the rest on it. A change to such a path
// then meets only another change to the same path.
//
//	truce.Independent(&appsv1.Deployment{}, "spec.replicas")
//	truce.Independent(&v1.Widget{}, "metadata.annotations[example.com/seen]", "status.nodes[*]")
//
// [*] makes each key of a map a path of its own. A path cannot lead into a list,
// except to one finalizer, owner UID or condition type. Truce cannot check the
// declaration, and a false one allows wrong merges.
func Independent(obj client.Object, paths ...string) Option {
	return Option{"Independent", func(s *settings) error {
		kind, err := s.kindOf(obj)
		if err != nil {
			return err
		}
		if len(paths) == 0 {
			return fmt.Errorf("no path is given for %s", kind.Kind)
		}
		for _, text := range paths {
			path, err := merge.ParseIndependent(text)
			if err != nil {
				return err
			}
			if _, untyped := obj.(runtime.Unstructured); !untyped {
				if err := path.CheckType(reflect.TypeOf(obj)); err != nil {
					return fmt.Errorf("path %q of %s: %w", text, kind.Kind, err)
				}
			}
			s.independent[kind] = append(s.independent[kind], path)
		}
		return nil
	}}
}

// WaitForCache is an option for a cached List whose result must be a state that
// the server really had. An ordinary List lays this process's writes over the
// cache, so it can hold one of them and lack an earlier write by someone else.
// With this option, List waits until the cache itself shows the writes that have
// returned, and then lists the cache alone.
//
// After timeout, the error satisfies apierrors.IsTimeout. A cache of several
// namespaces gives a true state of each, not of all together.
func WaitForCache(timeout time.Duration) client.ListOption { return views.Wait(timeout) }

// Strict is an option for Update and Status().Update: do not merge this write.
// Use it where the write rests on a field that the merge table would let change.
var Strict = strictOption{}

type strictOption struct{}

// strictMark rides in a field of the options that is never sent, so that it
// survives wrappers that fold a list of options into one.
const strictMark = "truce/strict"

func (strictOption) ApplyToUpdate(options *client.UpdateOptions) {
	raw := options.Raw.DeepCopy()
	if raw == nil {
		raw = &metav1.UpdateOptions{}
	}
	raw.Kind = strictMark
	options.Raw = raw
}

func (s strictOption) ApplyToSubResourceUpdate(options *client.SubResourceUpdateOptions) {
	s.ApplyToUpdate(&options.UpdateOptions)
}

// askedStrict looks at each option alone, as a later one can replace Raw.
func askedStrict[O any](opts []O, apply func(O) *client.UpdateOptions) bool {
	return slices.ContainsFunc(opts, func(opt O) bool {
		raw := apply(opt).Raw
		return raw != nil && raw.Kind == strictMark
	})
}
