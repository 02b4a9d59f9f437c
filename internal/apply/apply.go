// Package apply runs one call of Apply or ApplyStatus. Package intent decides what the
// body holds, and package ownership what to do about other managers' fields.
// [applier.requests] has every request that a call can send.
package apply

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// Call is what the caller has asked for.
type Call struct {
	Client  client.Client
	Desired client.Object
	Kind    schema.GroupVersionKind
	Part    intent.Part
	Options client.ApplyOptions
	Rules   ownership.Rules
	// Keep names the zeros that are meant.
	Keep []intent.Pattern
	// Into, if set, gets the stored object.
	Into       client.Object
	AlwaysSend bool
	// Unsettled returns the error for ownership conflicts that no rule settles.
	Unsettled func(metav1.Status, []OwnedField) error
}

// forceMode says how ForceOwnership is sent, if the caller or a wrapper asked for it.
type forceMode int

const (
	forceAsGiven forceMode = iota
	// forceWithheld tries once without force. A forced apply does not say whose fields it took, while
	// a conflict does, and that is needed to notice a fight.
	forceWithheld
	// forceByRules has turned force into the rule TakeRest, so that the fields to be left are not taken.
	forceByRules
)

// applier is the state of one call. Run makes it, each answer of the server adjusts it for the
// next request, and it is dropped when Run returns.
type applier struct {
	Call
	intent *intent.Intent
	// uid and version are the preconditions of every write.
	uid     types.UID
	version string
	force   forceMode
	status  statusPlace
	// sent are the options of the last write, with all that wrappers added.
	sent *client.ApplyOptions
	// taken are the fields that were forced.
	taken []ownership.Conflict
	// first is nil until a write has reached Truce's client, and so always nil on any other client.
	first *arrival
}

// Run sends the apply, and deals with its conflicts as the rules say.
func (c Call) Run(ctx context.Context) error {
	a := &applier{Call: c, intent: intent.New(c.Desired, c.Kind, c.Part, c.Keep), uid: c.Desired.GetUID(), version: c.Desired.GetResourceVersion()}
	a.sent = &a.Options
	if len(c.Rules.Leave)+len(c.Rules.LeaveTo) > 0 {
		a.forceByRules()
	}
	stored, err := a.requests(ctx)
	a.record(ctx, stored, err)
	if err != nil || c.Into == nil {
		return err
	}
	result, err := object.FromMap(c.Into, stored.Object)
	if err != nil {
		return fmt.Errorf("truce: the apply succeeded, but %w", err)
	}
	object.Overwrite(c.Into, result)
	return nil
}

// requests sends what the call needs, and returns the stored object. After a skip, that
// is nil unless Into is set. Most calls send one request, or none.
func (a *applier) requests(ctx context.Context) (*unstructured.Unstructured, error) {
	if a.version != "" && a.uid == "" && a.Part == intent.Main {
		// The server ignores a resourceVersion when it creates, but not a UID.
		stored, err := a.read(ctx)
		if err != nil {
			return nil, err
		}
		a.uid = stored.GetUID()
	}
	if len(a.Rules.Inherit) > 0 {
		if err := a.inherit(ctx); err != nil || a.skipped() {
			return a.first.storedOrNil(), err
		}
	}

	// Force cannot be limited to some fields, so a forced apply is locked on a version whose
	// conflicts are known. That version, seen, is read before the server lists the conflicts.
	// If the lock then holds, the object has not changed in between, and the list is complete.
	var seen *unstructured.Unstructured
	var next request
	for retries := 0; ; {
		// The status subresource of a custom resource ignores a UID. So a dry run
		// checks the UID, and the real write is locked on the version that it returns.
		checksUID := a.subresource() != "" && a.uid != "" && a.version == "" && (next.lock == nil || next.lock.GetUID() != a.uid)
		next.dryRun = checksUID
		stored, err := a.send(ctx, next)
		conflicts := ownership.Conflicts(err)
		switch {
		case a.skipped():
			return a.first.stored, nil

		case err == nil && checksUID && stored.GetUID() != a.uid:
			return nil, a.wrongUID()
		case err == nil && checksUID:
			next.lock = stored
		case err == nil:
			a.taken = append(a.taken, next.verdict.Taken...)
			return stored, nil

		case a.requireZeros(err, next):
			// Each such round adds a zero that no earlier one had, so the rounds end.
			next = request{}

		case a.statusIsMissing(ctx, err):
			if err := a.findStatus(ctx); err != nil {
				return nil, err
			}

		case conflicts != nil && a.force == forceWithheld:
			a.force, a.taken = forceAsGiven, conflicts

		case conflicts != nil && next.lock == nil:
			verdict, err := a.decide(ctx, err)
			if err != nil {
				return nil, err
			}
			if retries == 0 {
				seen = a.first.cachedOrNil()
			}
			if seen != nil {
				next = request{verdict: verdict, lock: seen}
				continue
			}
			fallthrough

		// Under a lock that Apply itself added, either sort of conflict means that the object has changed.
		case next.lock != nil && (conflicts != nil || wire.IsStale(err) && a.version == ""):
			if retries++; retries > resolve.Attempts {
				return nil, apierrors.NewConflict(a.resource(), a.Desired.GetName(), errors.New(wire.Modified))
			}
			if seen = nil; conflicts != nil || len(next.verdict.Taken)+len(next.verdict.Left) > 0 {
				if seen, err = a.read(ctx); client.IgnoreNotFound(err) != nil {
					return nil, err
				}
			}
			next = request{}

		default:
			return nil, err
		}
	}
}

// requireZeros reports whether err, the answer to last, asks for zeros that later writes
// will have. Those must not overwrite another manager's values, so force becomes a rule.
func (a *applier) requireZeros(err error, last request) bool {
	if !a.intent.Require(err) {
		return false
	}
	if a.force != forceByRules && len(last.verdict.Taken) == 0 {
		a.forceByRules()
	}
	a.force = forceByRules
	return true
}

func (a *applier) forceByRules() {
	a.Rules.TakeRest, a.force = a.force == forceWithheld || ptr.Deref(a.sent.Force, false), forceByRules
}

// decide applies the rules to the conflicts in cause, and fails if any stays open.
func (a *applier) decide(ctx context.Context, cause error) (ownership.Verdict, error) {
	body, err := a.intent.Body()
	if err != nil {
		return ownership.Verdict{}, err
	}
	verdict := a.Rules.Decide(ownership.Conflicts(cause), body.Object, a.intent.Supplies)
	if len(verdict.Open) > 0 {
		stored, _ := a.read(ctx) // If the read fails, the error just lacks the stored values.
		return verdict, a.Unsettled(describeOpen(cause, verdict.Open, body, stored))
	}
	return verdict, nil
}

// wrongUID returns the error that the server gives where it does check the UID.
func (a *applier) wrongUID() error {
	return apierrors.NewInvalid(a.Kind.GroupKind(), a.Desired.GetName(),
		field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), a.uid, validation.FieldImmutableErrorMsg)})
}

// resource names the kind as the server's errors do, if the client knows how.
func (a *applier) resource() schema.GroupResource {
	if mapping, err := a.Client.RESTMapper().RESTMapping(a.Kind.GroupKind(), a.Kind.Version); err == nil {
		return mapping.Resource.GroupResource()
	}
	return schema.GroupResource{Group: a.Kind.Group, Resource: a.Kind.Kind}
}
