package transport

import (
	"context"
	"mime"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// conditionVersions is how far back a patch of conditions is compared, as those are frequent.
const conditionVersions = 8

// A Loss is a patch that met changes of others in a list that it replaces.
type Loss struct {
	Time        time.Time
	Key         Key
	Subresource string
	// Manager is the patch's field manager. Base is the version that it was made
	// from, and Version the one that it was answered with.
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

// PatchType returns the type of a patch, and "" for any other request.
func (r *Request) PatchType() types.PatchType {
	if r.Verb != wire.Patch {
		return ""
	}
	mediaType, _, _ := mime.ParseMediaType(r.HTTP.Header.Get("Content-Type"))
	return types.PatchType(mediaType)
}

// IsMergePatch reports whether the request is a merge patch, plain or strategic.
func (r *Request) IsMergePatch() bool {
	kind := r.PatchType()
	return kind == types.MergePatchType || kind == types.StrategicMergePatchType
}

// SharedLists returns the finalizers, owners, conditions and taints that a merge patch
// replaces. Several writers share these, so a program copies them from what it has
// read. Any other list may be its desired state, and a request does not tell.
func (r *Request) SharedLists() []merge.PatchedList {
	if !r.IsWhole() || !r.IsMergePatch() {
		return nil
	}
	patch, _ := object.Decode(r.Body) // The server refuses what does not decode.
	return slices.DeleteFunc(merge.PatchedLists(patch), func(l merge.PatchedList) bool {
		kind := schema.GroupKind{}
		if r.Resource.GroupResource() == (schema.GroupResource{Resource: "nodes"}) {
			kind.Kind = "Node"
		}
		// The server merges the items that a strategic patch names, but for taints.
		merged := r.PatchType() == types.StrategicMergePatchType && l.Items != nil && l.Path[0] != "spec"
		return !l.IsShared(kind) || merged || r.Subresource == "status" && l.Path[0] != "status"
	})
}

// guard asks package resolve to guard the shared lists of a patch whose base is known.
func (w *write) guard(rules *resolve.Write) {
	if w.req.ReadVersion == "" || rules.Lock != "" {
		return
	}
	if w.lists = w.req.SharedLists(); len(w.lists) == 0 {
		return
	}
	base, _ := w.knownBase(w.req.ReadVersion)
	rules.Patch = &resolve.Patch{Data: w.req.Body, Kind: base.Kind, Type: w.req.PatchType(), Version: w.req.ReadVersion, History: knownHistory{w}}
	rules.ObserveOnly = w.req.ObserveLists
}

// knownHistory is the [resolve.History] of a patch. It tells of no earlier write, as the base is at or after those.
type knownHistory struct{ *write }

func (h knownHistory) Later() (string, object.Map) {
	newest, _ := h.Known.Find(h.conflict.Key, func(b wire.Body) bool { return Later(b.Version, h.req.ReadVersion) && b.Is(h.req.Resource) })
	content, _ := newest.Content() // It is nil if there is none.
	return newest.Version, content
}

func (knownHistory) At(context.Context, string) object.Map      { return nil }
func (knownHistory) Before(context.Context, string) object.Map  { return nil }
func (knownHistory) Writes() ([]resolve.EarlierWrite, []string) { return nil, nil }

func withLists(obj object.Map, lists []merge.PatchedList) object.Map {
	for _, l := range lists {
		if l.Items == nil {
			unstructured.RemoveNestedField(obj, l.Path...)
		} else {
			_ = unstructured.SetNestedSlice(obj, l.Items, l.Path...) // Only an object of another shape fails, and is left as it is.
		}
	}
	return obj
}

func (w *write) reportLosses(outcome resolve.Outcome) {
	if w.OnLoss == nil || w.req.DryRun || outcome.Err != nil || len(w.lists) == 0 {
		return
	}
	report := func(result LossOutcome, theirs *merge.Refusal, overwritten string) {
		if c := w.conflict; theirs != nil {
			// A list is attributed whole, so also to an earlier patch of the program's.
			if others := slices.DeleteFunc(slices.Clone(theirs.Managers), func(m string) bool { return m == c.Manager }); len(others) > 0 {
				theirs.Managers = others
			}
			w.OnLoss(Loss{c.Time, c.Key, c.Subresource, c.Manager, w.req.ReadVersion, w.answer.Version, overwritten, result, theirs})
		}
	}
	if outcome.Prevented != nil || outcome.Lost != nil {
		version := w.firstListChange()
		report(Prevented, outcome.Prevented, version)
		report(Lost, outcome.Lost, version)
	}
	theirs, version := w.reverted()
	report(Suspected, theirs, version)
}

// firstListChange returns the first known version after the base in which a guarded list differs.
func (w *write) firstListChange() string {
	body, _ := w.knownBase(w.req.ReadVersion)
	base, _ := body.Content() // What does not decode has no lists.
	for _, v := range w.Known.of(w.conflict.Key) {
		if !Later(v.Version, w.req.ReadVersion) {
			continue
		}
		content, _ := v.Content()
		for _, l := range w.lists {
			was, _ := l.In(base)
			if is, _ := l.In(content); !merge.SameItems(was, is) {
				return v.Version
			}
		}
	}
	return ""
}

// reverted names the changes of others, up to the version that the program had been
// given, that the patch undoes. It may have been made from an earlier version.
func (w *write) reverted() (theirs *merge.Refusal, undone string) {
	known := w.Known.of(w.conflict.Key)
	at := slices.IndexFunc(known, func(v version) bool { return v.Version == w.req.ReadVersion })
	if at < 1 {
		return nil, ""
	}
	base, err := known[at].Content()
	changed := slices.DeleteFunc(slices.Clone(w.lists), func(l merge.PatchedList) bool {
		items, _ := l.In(base)
		return merge.SameItems(items, l.Items)
	})
	if err != nil || len(changed) == 0 {
		return nil, ""
	}
	oldest := 0
	if !slices.ContainsFunc(changed, func(l merge.PatchedList) bool { return l.Path[0] != "status" }) {
		oldest = max(0, at-conditionVersions)
	}
	ours, _ := known[at].Content()
	patch := merge.Write{Base: base, Ours: withLists(ours, changed)}
	for later := base; at > oldest; at-- {
		earlier, err := known[at-1].Content()
		if err != nil || known[at-1].Kind != known[at].Kind {
			return nil, ""
		}
		if known[at].isOwn(writersBetween(earlier, later)) {
			patch.Own = append(patch.Own, merge.FingerprintUpdate(earlier, later))
		} else if found := patch.Reverts(earlier); found != nil && len(found.Ours) == 0 {
			return found, known[at].Version // With Ours it is about a generation, which each new spec brings.
		}
		later = earlier
	}
	return nil, ""
}
