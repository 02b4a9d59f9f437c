package proxy

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// conditionVersions is how far back a patch of conditions is compared, as those are frequent.
const conditionVersions = 8

// A Loss is a patch that met changes of others in a list that it replaces.
type Loss struct {
	Time        time.Time
	Key         Key
	Subresource string
	// Manager is the patch's field manager. Base is the version that the program had last
	// been given, and Version the one that it was answered with.
	Manager, Base, Version string
	// Overwritten is the version that brought the changes, as far as is known.
	Overwritten string
	Outcome     LossOutcome
	// Theirs names the changes, and their managers.
	Theirs *merge.Refusal
}

// LossOutcome is what became of the other writers' changes. Its values label metrics.
type LossOutcome string

const (
	// Prevented means that the changes were kept.
	Prevented LossOutcome = "prevented"
	// Lost means that the patch erased changes that its author had not been given.
	Lost LossOutcome = "lost"
	// Suspected means that it undid changes that its author had been given, which may be meant.
	Suspected LossOutcome = "suspected"
)

// reportLosses tells what became of others' items when a patch that was guarded from base was stored.
func (p *Proxy) reportLosses(req *Request, sent time.Time, base, answer wire.Body) {
	lists := replacedLists(req)
	if p.opts.OnLoss == nil || len(lists) == 0 || base.UID != answer.UID {
		return
	}
	manager, known := wire.FieldManager(req.HTTP), p.versions.of(req.Key())
	at := slices.IndexFunc(known, func(v seenVersion) bool { return v.Version == base.Version })
	report := func(outcome LossOutcome, theirs *merge.Refusal, overwritten string) {
		// managedFields can name one owner for a whole list, which may be the program itself. Name only the others, if
		// there are any.
		if others := without(theirs.Managers, manager); len(others) > 0 {
			theirs.Managers = others
		}
		p.opts.OnLoss(Loss{sent, req.Key(), req.Subresource, manager, base.Version, answer.Version, overwritten, outcome, theirs})
	}
	if theirs := req.Outcome.Prevented; theirs != nil {
		report(Prevented, theirs, firstChange(base, known[at+1:], lists))
	}
	if theirs := req.Outcome.Lost; theirs != nil && len(theirs.Theirs) > 0 {
		report(Lost, theirs, firstChange(base, known[at+1:], lists))
	}
	if theirs, version := reverted(known[:at+1], lists); theirs != nil {
		report(Suspected, theirs, version)
	}
}

func without(managers []string, manager string) []string {
	return slices.DeleteFunc(slices.Clone(managers), func(m string) bool { return m == manager })
}

// replacedLists returns the shared lists that a guarded patch replaces or removes.
func replacedLists(req *Request) []merge.PatchedList {
	patch, _ := object.Decode(req.Body) // The server has taken it.
	return slices.DeleteFunc(merge.PatchedLists(patch), func(l merge.PatchedList) bool {
		merged := req.Patch.Type == types.StrategicMergePatchType && l.Items != nil && l.IsMergedByServer(req.Patch.Kind)
		return !l.IsShared(req.Patch.Kind.GroupKind()) || merged || req.Subresource == "status" && l.Path[0] != "status"
	})
}

// firstChange returns the first of later in which one of lists differs from base's.
func firstChange(base wire.Body, later []seenVersion, lists []merge.PatchedList) string {
	before, _ := decodeLists(base, lists) // What does not decode has no lists.
	for _, v := range later {
		if after, _ := decodeLists(v.Body, lists); overlay.Later(v.Version, base.Version) && anyDiffers(lists, before, after) {
			return v.Version
		}
	}
	return ""
}

// reverted finds a change by another writer that the patch undoes, and the version that brought it. The program was
// given that version, but may have computed the patch from an earlier one.
func reverted(given []seenVersion, lists []merge.PatchedList) (theirs *merge.Refusal, version string) {
	at := len(given) - 1
	if at < 1 {
		return nil, ""
	}
	base, err := decodeLists(given[at].Body, lists)
	ours, _ := decodeLists(given[at].Body, lists)
	oldest := at
	for _, l := range lists {
		if items, _ := l.In(base); err != nil || merge.SameItems(items, l.Items) {
			continue
		}
		_ = unstructured.SetNestedSlice(ours, append([]any{}, l.Items...), l.Path...) // Only an object of another shape fails.
		if oldest = min(oldest, max(0, at-conditionVersions)); l.Path[0] != "status" {
			oldest = 0
		}
	}
	patch := merge.Write{Base: base, Ours: ours}
	for later := base; at > oldest; at-- {
		earlier, err := decodeLists(given[at-1].Body, lists)
		if err != nil || given[at-1].Kind != given[at].Kind {
			return nil, ""
		}
		// The answer to the program's write can also be the first to show another's.
		writers := writersBetween(earlier, later)
		own, others := isOwn(given[at], writers), without(writers, given[at].Manager)
		if !own || len(others) > 0 {
			// A refusal that names fields of ours is about the generation, which any edit of the spec raises. That is no
			// lost item.
			if found := patch.Reverts(earlier); found != nil && len(found.Ours) == 0 && (!own || len(without(found.Managers, given[at].Manager)) > 0) {
				return found, given[at].Version
			}
		}
		if own {
			patch.Own = append(patch.Own, merge.PastWrite{Before: earlier, After: later})
		}
		later = earlier
	}
	return nil, ""
}
