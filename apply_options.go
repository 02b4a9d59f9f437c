package truce

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply"
	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/object"
)

// An ApplyOption changes how [Apply] and [ApplyStatus] work. It goes among
// controller-runtime's own options, and means nothing to a client's Apply method.
//
// Paths are written as spec.replicas, metadata.labels[example.com/tier] or
// spec.containers[name=app].image. A list's item is named by its fields, never by
// its position, and [*] is each item or key. A path that the object's Go type
// cannot have is an error.
type ApplyOption struct {
	name  string
	apply func(*apply.Call) error
}

// ApplyToApply implements client.ApplyOption.
func (ApplyOption) ApplyToApply(*client.ApplyOptions) {}

func newApplyCall(c client.Client, desired client.Object, part intent.Part, opts []client.ApplyOption) (*apply.Call, error) {
	if object.IsNil(desired) || desired.GetName() == "" {
		return nil, errors.New("an object with a name is needed")
	}
	kind, err := c.GroupVersionKindFor(desired)
	if err != nil {
		return nil, err
	}
	call := &apply.Call{Client: c, Desired: desired, Kind: kind, Part: part, Unsettled: newOwnershipError}
	for i, opt := range opts {
		own, isOwn := opt.(ApplyOption)
		switch {
		case opt == nil, isOwn && own.apply == nil:
			return nil, fmt.Errorf("option %d is empty", i+1)
		case !isOwn:
			opt.ApplyToApply(&call.Options)
		default:
			if err := own.apply(call); err != nil {
				return nil, fmt.Errorf("option %s: %w", own.name, err)
			}
		}
	}
	return call, nil
}

// KeepZero says that the zero values at paths are meant, as in "spec.paused".
// They are sent even if the Go type would omit them. A nil pointer stays unset.
func KeepZero(paths ...string) ApplyOption {
	return pathOption("KeepZero", paths, func(s *apply.Call) *[]intent.Pattern { return &s.Keep })
}

// Take forces the fields at and below paths, whoever owns them. A list or map
// that the server treats as one value can only be taken whole.
func Take(paths ...string) ApplyOption {
	return pathOption("Take", paths, func(s *apply.Call) *[]intent.Pattern { return &s.Rules.Take })
}

// TakeFrom forces the fields that the given field managers own. One that is
// shared with any other is still an ownership conflict.
func TakeFrom(managers ...string) ApplyOption {
	return managerOption("TakeFrom", managers, func(s *apply.Call) *[]string { return &s.Rules.TakeFrom })
}

// Leave does not apply the fields at and below paths where another field manager
// owns a different value. Until one does they are applied, so "spec.replicas" is
// the first size of a Deployment that an autoscaler then takes over.
//
// Leaving wins over [Take], [TakeFrom] and client.ForceOwnership. A list or map
// that the server treats as one value can only be left whole: with a path into
// it, it is neither left nor taken, and stays an ownership conflict.
func Leave(paths ...string) ApplyOption {
	return pathOption("Leave", paths, func(s *apply.Call) *[]intent.Pattern { return &s.Rules.Leave })
}

// LeaveTo is [Leave] for the fields that the given field managers own.
func LeaveTo(managers ...string) ApplyOption {
	return managerOption("LeaveTo", managers, func(s *apply.Call) *[]string { return &s.Rules.LeaveTo })
}

// Inherit takes over the fields that the given field managers wrote by Create, Update
// or Patch, so that those which the applied object lacks are removed. It is for a program that has
// moved to Apply.
//
// Name only one that has stopped writing the object: its finalizers, owners and
// labels go too, and every kubebuilder binary is called "manager". An apply that
// has to be sent costs a dry run more. Moving needs the verb patch on the object
// itself, also for status, and a dry run does not show what it would remove.
func Inherit(managers ...string) ApplyOption {
	return managerOption("Inherit", managers, func(s *apply.Call) *[]string { return &s.Rules.Inherit })
}

// Into puts the stored object in obj, which is typed or unstructured, if the
// apply succeeds. Do not apply obj afterwards: that would claim all its fields.
func Into(obj client.Object) ApplyOption {
	return ApplyOption{"Into", func(s *apply.Call) error {
		if object.IsNil(obj) {
			return errors.New("the object is nil")
		}
		if _, untyped := obj.(runtime.Unstructured); !untyped {
			if kind, err := s.Client.GroupVersionKindFor(obj); err != nil || kind != s.Kind {
				return fmt.Errorf("%T cannot hold a %s", obj, s.Kind.Kind)
			}
		}
		s.Into = obj
		return nil
	}}
}

// AlwaysSend sends the apply even if the cache shows that it would change
// nothing. Use it if a change that the cache has yet to see would not cause another
// reconcile, as when a predicate drops its event.
var AlwaysSend = ApplyOption{"AlwaysSend", func(s *apply.Call) error {
	s.AlwaysSend = true
	return nil
}}

func pathOption(name string, paths []string, list func(*apply.Call) *[]intent.Pattern) ApplyOption {
	return ApplyOption{name, func(s *apply.Call) error {
		if len(paths) == 0 {
			return errors.New("no path is given")
		}
		for _, text := range paths {
			pattern, err := intent.ParsePattern(text)
			if err != nil {
				return err
			}
			if err := pattern.Check(s.Desired); err != nil {
				return fmt.Errorf("path %q: %w", text, err)
			}
			*list(s) = append(*list(s), pattern.InBody(s.Kind))
		}
		return nil
	}}
}

func managerOption(name string, managers []string, list func(*apply.Call) *[]string) ApplyOption {
	return ApplyOption{name, func(s *apply.Call) error {
		if len(managers) == 0 || slices.Contains(managers, "") {
			return errors.New("a field manager's name is missing")
		}
		*list(s) = append(*list(s), managers...)
		return nil
	}}
}
