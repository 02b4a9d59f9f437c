package truce

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
)

const (
	// defaultBaseMemory bounds the versions that neither the cache nor a [Reconciler] holds.
	defaultBaseMemory = 768 << 10
	// A merge must explain every own write since its base, which can be long ago.
	mergingMemoryFactor = 12
)

// An Option configures [NewManager].
type Option struct {
	name  string
	apply func(*settings) error
}

type settings struct {
	scheme    *runtime.Scheme
	strictAll bool
	// merged has the kinds of MergeFor, and implied those of Independent.
	strict, merged, implied    sets.Set[schema.GroupKind]
	independent                map[schema.GroupVersionKind][]object.Path
	dependsOn                  map[schema.GroupVersionKind][]object.Path
	observeOnly, skipUnchanged bool
	confirmBeforeActing        bool
	mergeClientsets            bool
	// clientsetsOnly means that there is no manager.
	clientsetsOnly bool
	baseMemory     int
	// names are those of the options that were given.
	names []string
}

func newSettings(scheme *runtime.Scheme, opts []Option) (*settings, error) {
	s := &settings{
		scheme:      scheme,
		merged:      sets.Set[schema.GroupKind]{},
		implied:     sets.Set[schema.GroupKind]{},
		strict:      sets.Set[schema.GroupKind]{},
		independent: map[schema.GroupVersionKind][]object.Path{},
		dependsOn:   map[schema.GroupVersionKind][]object.Path{},
		baseMemory:  defaultBaseMemory,
	}
	for i, opt := range opts {
		if opt.apply == nil {
			return nil, fmt.Errorf("truce: option %d is the zero Option", i+1)
		}
		if err := opt.apply(s); err != nil {
			return nil, fmt.Errorf("truce: option %s: %w", opt.name, err)
		}
		if !slices.Contains(s.names, opt.name) {
			s.names = append(s.names, opt.name)
		}
	}
	for kind := range s.independent {
		s.implied.Insert(kind.GroupKind())
		if s.isStrict(kind) {
			return nil, fmt.Errorf("truce: option Independent: %s is never merged, by StrictFor or StrictForAll", kind.Kind)
		}
		for _, path := range s.dependsOn[kind] {
			if slices.ContainsFunc(s.independent[kind], func(other object.Path) bool { return other.Is(path...) }) {
				return nil, fmt.Errorf("truce: %s of %s is given to both Independent and DependsOn", path, kind.Kind)
			}
		}
	}
	return s, nil
}

func (s *settings) forAdapter() adapter.Settings {
	memory := s.baseMemory
	if s.mergeClientsets || len(s.mergedKinds()) > 0 {
		memory *= mergingMemoryFactor
	}
	return adapter.Settings{
		MergesClientsets: s.mergesClientsets,
		Policy:           s.policy, SkipUnchanged: s.skipUnchanged, BaseMemory: memory, Refused: newConflictError,
		ConfirmBeforeActing: s.confirmBeforeActing, Unconfirmed: newUnconfirmedError,
	}
}

func (s *settings) policy(kind schema.GroupVersionKind) resolve.Policy {
	return resolve.Policy{
		Merge: s.merged.Has(kind.GroupKind()) || s.implied.Has(kind.GroupKind()), Strict: s.isStrict(kind), ObserveOnly: s.observeOnly,
		Independent: s.independent[kind], DependsOn: s.dependsOn[kind],
	}
}

func (s *settings) mergesClientsets(kind schema.GroupKind) bool {
	return s.mergeClientsets && (len(s.merged) == 0 || s.merged.Has(kind) || s.implied.Has(kind)) ||
		s.clientsetsOnly && (s.merged.Has(kind) || s.implied.Has(kind))
}

func (s *settings) mergedKinds() []string { return kindNames(s.merged.Union(s.implied)) }

func kindNames(kinds sets.Set[schema.GroupKind]) []string {
	names := []string{}
	for kind := range kinds {
		names = append(names, kind.String())
	}
	slices.Sort(names)
	return names
}

// announce says what is on.
func (s *settings) announce(logger logr.Logger) {
	logger.Info("Truce is on: reads show own writes, and patches and deletes are guarded", "mergedKinds", s.mergedKinds(), "options", s.names)
}

func (s *settings) isStrict(kind schema.GroupVersionKind) bool {
	return s.strictAll || s.strict.Has(kind.GroupKind())
}

func (s *settings) kindOf(obj client.Object) (schema.GroupVersionKind, error) {
	if object.IsNil(obj) {
		return schema.GroupVersionKind{}, errors.New("the object is nil")
	}
	return apiutil.GVKForObject(obj, s.scheme)
}

// MergeFor merges a conflicting Update or Status().Update of the kinds of objs, in all their
// versions, with the write that it met, where this table allows every pair of changes:
//
//	ours \ theirs        labels,      finalizers,  conditions  other   spec
//	                     annotations  owners                   status
//	spec                 merge        merge        merge       merge   refuse
//	adds finalizer/owner merge        as a set     merge       merge   refuse
//	conditions           merge        merge        by type     refuse  refuse
//	other status         merge        merge        refuse      refuse  refuse
//	labels, annotations  refuse       refuse       refuse      refuse  refuse
//	removes fin./owner   refuse       refuse       refuse      refuse  refuse
//
// That saves a rerun, which matters where a reconcile is slow. Truce cannot see why you
// write, so you vouch that no update rests on what the table lets others change: an update
// can pass a pause annotation, and Approved can land beside Denied. [DependsOn] and [Strict]
// name the exceptions.
//
// Nothing is merged into an object that has left the cache's selectors, and no new controller
// owner past a change of labels. A merged write that the server rejects is the original conflict.
// Later writes from a merged object are judged against the other write too, until it is read again.
func MergeFor(objs ...client.Object) Option {
	return kindsOption("MergeFor", "no kind is given", objs, func(s *settings) sets.Set[schema.GroupKind] { return s.merged })
}

// StrictFor sends the updates and patches of the kinds of objs, in all their versions, as they are. See [Strict].
func StrictFor(objs ...client.Object) Option {
	return kindsOption("StrictFor", "no kind is given; StrictForAll covers all", objs, func(s *settings) sets.Set[schema.GroupKind] { return s.strict })
}

func kindsOption(name, ifNone string, objs []client.Object, kinds func(*settings) sets.Set[schema.GroupKind]) Option {
	return Option{name, func(s *settings) error {
		if len(objs) == 0 {
			return errors.New(ifNone)
		}
		for _, obj := range objs {
			kind, err := s.kindOf(obj)
			if err != nil {
				return err
			}
			kinds(s).Insert(kind.GroupKind())
		}
		return nil
	}}
}

// StrictForAll is [StrictFor] every kind. Reads still show the process's own writes.
func StrictForAll() Option {
	return Option{"StrictForAll", func(s *settings) error {
		s.strictAll = true
		return nil
	}}
}

// ObserveOnly merges nothing, and reports what [MergeFor] would have merged: in the
// log, in the conflict's text, and as refusals by the rule "observe-only". A patch
// that erases another writer's list items is reported, and stored as it is.
func ObserveOnly() Option {
	return Option{"ObserveOnly", func(s *settings) error {
		s.observeOnly = true
		return nil
	}}
}

// Independent declares that, in obj's kind and version, each of paths has no
// bearing on the rest of the object, nor the rest on it. A change to such a path
// then meets only another change to the same path. It implies [MergeFor] for that kind.
//
//	truce.Independent(&appsv1.Deployment{}, "spec.replicas")
//	truce.Independent(&v1.Widget{}, "metadata.annotations[example.com/seen]", "status.nodes[*]")
//
// [*] makes each key of a map a path of its own. A path cannot lead into a list,
// except to one finalizer, owner UID or condition type. Truce cannot check the
// declaration, and a false one allows wrong merges.
func Independent(obj client.Object, paths ...string) Option {
	return pathsOption("Independent", obj, paths, merge.ParseIndependent, func(s *settings) map[schema.GroupVersionKind][]object.Path { return s.independent })
}

// DependsOn declares that writes of obj's kind and version rest on each of paths. Under
// [MergeFor], no write is merged past another writer's change at, above or below one of them.
//
//	truce.DependsOn(&v1.Widget{}, "metadata.annotations[example.com/paused]", "status.conditions[Synced]")
//
// Paths are written as for [Independent], over which this wins.
func DependsOn(obj client.Object, paths ...string) Option {
	return pathsOption("DependsOn", obj, paths, merge.ParseDependency, func(s *settings) map[schema.GroupVersionKind][]object.Path { return s.dependsOn })
}

func pathsOption(name string, obj client.Object, paths []string, parse func(string) (object.Path, error), byKind func(*settings) map[schema.GroupVersionKind][]object.Path) Option {
	return Option{name, func(s *settings) error {
		kind, err := s.kindOf(obj)
		if err != nil {
			return err
		}
		if len(paths) == 0 {
			return fmt.Errorf("no path is given for %s", kind.Kind)
		}
		for _, text := range paths {
			path, err := parse(text)
			if err != nil {
				return err
			}
			if _, untyped := obj.(runtime.Unstructured); !untyped {
				if err := path.CheckType(reflect.TypeOf(obj)); err != nil {
					return fmt.Errorf("path %q of %s: %w", text, kind.Kind, err)
				}
			}
			byKind(s)[kind] = append(byKind(s)[kind], path)
		}
		return nil
	}}
}

// SkipUnchanged sends no update, patch or apply inside a [Reconciler] that is known to
// change nothing: it says only what the cached object holds, or it changed nothing of the
// same content in the last ten minutes, as when CreateOrUpdate drops the server's defaults.
// The caller's object is left holding the cached one.
//
// A skipped write is no lock: like a cached read, it misses another's change until the
// watch brings that. Never skipped are [Strict] writes, dry runs, locked patches, and
// objects that no synced informer shows for certain. Storage migration, which rewrites
// objects on purpose, needs Strict.
func SkipUnchanged() Option {
	return Option{"SkipUnchanged", func(s *settings) error {
		s.skipUnchanged = true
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

// Strict is an option for Update and Patch, also of status: send this write as it is.
// An update is not merged, a patch's lists are not guarded, and neither is skipped.
// Use it where the write rests on a field that the merge table would let change.
var Strict = strictOption{}

type strictOption struct{}

func (strictOption) ApplyToUpdate(options *client.UpdateOptions) {
	raw := ptr.Deref(options.Raw, metav1.UpdateOptions{})
	raw.Kind = adapter.StrictMark
	options.Raw = &raw
}

func (strictOption) ApplyToPatch(options *client.PatchOptions) {
	raw := ptr.Deref(options.Raw, metav1.PatchOptions{})
	raw.Kind = adapter.StrictMark
	options.Raw = &raw
}

func (s strictOption) ApplyToSubResourceUpdate(options *client.SubResourceUpdateOptions) {
	s.ApplyToUpdate(&options.UpdateOptions)
}

func (s strictOption) ApplyToSubResourcePatch(options *client.SubResourcePatchOptions) {
	s.ApplyToPatch(&options.PatchOptions)
}
