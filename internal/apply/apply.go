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

// forceMode is what becomes of a force that the caller or a wrapper asked for.
type forceMode int

const (
	forceAsGiven forceMode = iota
	// forceWithheld tries once without. Force does not say whom it overruled, and a conflict does.
	forceWithheld
	// forceByRules has made it the rule TakeRest, which spares what is to be left.
	forceByRules
)

// applier is the state of one call.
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
	// ours is nil until a write has reached Truce's client.
	ours *arrival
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
			return a.ours.storedOrNil(), err
		}
	}

	// Force cannot be limited to some fields. So it is sent under a version at which the
	// conflicts are known: one that was seen before the server listed them, and that the
	// precondition proves to have lasted since.
	var seen *unstructured.Unstructured
	var next request
	for retries := 0; ; {
		// The status of a custom resource ignores a UID. A dry run finds a version that has it.
		checksUID := a.subresource() != "" && a.uid != "" && a.version == "" && (next.under == nil || next.under.GetUID() != a.uid)
		next.dryRun = checksUID
		stored, err := a.send(ctx, next)
		conflicts := ownership.Conflicts(err)
		switch {
		case a.skipped():
			return a.ours.stored, nil

		case err == nil && checksUID && stored.GetUID() != a.uid:
			return nil, a.wrongUID()
		case err == nil && checksUID:
			next.under = stored
		case err == nil:
			a.taken = append(a.taken, next.verdict.Taken...)
			return stored, nil

		case a.requireZeros(err, next):
			// Each such round tries a zero that none has before, so the rounds end.
			next = request{}

		case a.statusIsMissing(ctx, err):
			if err := a.findStatus(ctx); err != nil {
				return nil, err
			}

		case conflicts != nil && a.force == forceWithheld:
			a.force, a.taken = forceAsGiven, conflicts

		case conflicts != nil && next.under == nil:
			verdict, err := a.decide(ctx, err)
			if err != nil {
				return nil, err
			}
			if retries == 0 {
				seen = a.ours.cachedOrNil()
			}
			if seen != nil {
				next = request{verdict: verdict, under: seen}
				continue
			}
			fallthrough

		// Under a version of Apply's own, either sort of conflict means that the object has moved on.
		case next.under != nil && (conflicts != nil || wire.IsStale(err) && a.version == ""):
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
// will have. Some of them may meet another manager's values, so force becomes a rule.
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
		stored, _ := a.read(ctx) // Without it the error only lacks their values.
		return verdict, a.Unsettled(describeOpen(cause, verdict.Open, body, stored))
	}
	return verdict, nil
}

// wrongUID has the server's words for where it checks the UID itself.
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
