package client

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// StrictMark in the Kind of a write's raw options asks for strictness. That field is
// never sent, and survives wrappers that fold a list of options into one.
const StrictMark = "truce/strict"

// write is one call of a writing method, on one object.
type write struct {
	verb        wire.Verb
	obj         client.Object
	subresource string
	patch       client.Patch
	// send makes the call with the caller's options.
	send func(context.Context, client.Object, client.Patch) error
	// answers means that send leaves the stored object in obj.
	answers bool
	// body is what a write of a subresource sends, if that is not obj.
	body client.Object
	// transient means that obj is a copy of an apply configuration, which the caller never sees.
	transient bool
	// lock is the resourceVersion that the write is conditional on, or "".
	lock string
	// unconditional is set for a delete or an eviction with no precondition. onlyUID is one for its present attempt.
	unconditional         bool
	onlyUID               types.UID
	strict, dryRun, force bool
	manager               string

	at      Address
	session *session
	// read is the version that obj had when the call began.
	read string
	// data is the patch, or nil if it could not be made.
	data []byte
	// asIs is the call of Mutate or Apply, if the write is to be sent as it is.
	asIs *call
	// mark is what earlier merges and Mutates put into obj.
	mark
	// stored means that the last attempt is known to have been stored, and obj holds the answer.
	stored bool
}

// noteUpdateOptions takes one option at a time, as a later option can replace Raw.

func (w *write) noteUpdateOptions(options *client.UpdateOptions) {
	raw := ptr.Deref(options.Raw, metav1.UpdateOptions{})
	w.strict = w.strict || raw.Kind == StrictMark
	w.dryRun = w.dryRun || len(options.DryRun)+len(raw.DryRun) > 0
}

func (w *write) notePatchOptions(options *client.PatchOptions) {
	raw := ptr.Deref(options.Raw, metav1.PatchOptions{})
	w.strict = w.strict || raw.Kind == StrictMark
	w.dryRun = w.dryRun || len(options.DryRun)+len(raw.DryRun) > 0
	w.force = w.force || ptr.Deref(options.Force, false)
	w.manager = cmp.Or(options.FieldManager, raw.FieldManager, w.manager)
}

func (w *write) notePreconditions(options *metav1.DeleteOptions) {
	preconditions := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	w.lock, w.unconditional = ptr.Deref(preconditions.ResourceVersion, ""), preconditions == metav1.Preconditions{}
}

func (w *write) noteBody(body client.Object) {
	if body != nil {
		w.body, w.answers = body, false
	}
}

// isWhole reports whether the write sends the object itself, or a patch of it, and gets it back.
func (w *write) isWhole() bool {
	return w.answers && (w.subresource == "" || w.subresource == "status")
}

func (w *write) isUpdate() bool { return w.verb == wire.Update && w.isWhole() }

// do is the path of every write of one object.
func (c *Client) do(ctx context.Context, w *write) error {
	if !object.IsNil(w.obj) {
		w.at, _ = c.locate(w.obj, client.ObjectKeyFromObject(w.obj))
	}
	if w.at.client == nil || w.verb == wire.Patch && w.patch == nil {
		return w.send(ctx, w.obj, w.patch) // controller-runtime's client then returns its usual error.
	}
	outer := callOf(ctx)
	w.session, w.read = c.sessionOf(ctx), w.obj.GetResourceVersion()
	w.findLock()
	rules := w.describe()
	if outer != nil && outer.asIs {
		w.asIs = outer
		if err := w.confirm(ctx); err != nil {
			return err
		}
		return resolve.SendAsIs(ctx, rules, w)
	}
	w.recall(ctx, &rules)

	unsavedEnded := w.noteUnsaved()
	skippable := w.skippable(rules)
	if skippable.skip(w) {
		w.session.noteOutcome(writeID{w.at.object(), w.subresource}, false, nil)
		return nil
	}
	if err := w.confirm(ctx); err != nil {
		unsavedEnded(err)
		return err
	}
	outcome := resolve.Do(ctx, rules, w)
	err := w.conclude(ctx, outcome)
	unsavedEnded(err)
	if w.stored && outcome.Merged == nil && outcome.Prevented == nil {
		skippable.learn(w)
	}
	return err
}

// findLock sets w.lock, for the writes that carry it in their body.
func (w *write) findLock() {
	sent := cmp.Or(w.body, w.obj)
	switch w.verb {
	case wire.Update:
		w.lock = sent.GetResourceVersion()
	case wire.Patch:
		// A patch that cannot be made fails when it is sent.
		if w.data, _ = w.patch.Data(sent); bytes.Contains(w.data, []byte("resourceVersion")) {
			w.setLock(w.patchBody().Lock())
		}
	default:
	}
}

// setLock takes a version that was decoded from a body. If the object has the same version, its string is
// used instead: [marks] finds an earlier merge by that string's address, and would miss a decoded copy.
func (w *write) setLock(version string) {
	if w.lock = version; !object.IsNil(w.obj) && version == w.obj.GetResourceVersion() {
		w.lock = w.obj.GetResourceVersion()
	}
}

func (w *write) patchBody() wire.Body { return wire.ParseBody(string(w.patch.Type()), w.data) }

// describe puts w in the terms of package resolve.
func (w *write) describe() resolve.Write {
	rules := resolve.Write{
		Policy: w.at.client.settings.Policy(w.at.Kind), Resource: w.at.Resource.GroupResource(), Name: w.at.Key.Name, Subresource: w.subresource,
		Create: w.verb == wire.Create && w.lock == "", Update: w.isUpdate(), Lock: w.lock, UID: w.obj.GetUID(),
	}
	rules.Strict = rules.Strict || w.strict
	return rules
}

// recall adds to rules what is known of the caller's earlier reads and writes.
func (w *write) recall(ctx context.Context, rules *resolve.Write) {
	c, id, version := w.at.client, w.at.id(), cmp.Or(w.lock, w.read)
	if w.mark = c.marks.of(version); w.unseen == nil {
		w.unseen = c.marks.reconcile(ctx, w.session, false).unseen(w.at.object(), version)
	}
	if w.verb == wire.Create && w.subresource == "" {
		w.mark = mark{}
	}
	rules.Unseen, rules.Recreated, rules.Patch = w.unseen, w.session.isReplaced(w.at.object(), w.obj.GetUID()), w.guardedPatch()
	if w.unconditional {
		rules.Deletion = w.at.deletion(w.session, w.obj.GetUID())
	}
	if !rules.Update {
		return
	}
	reread := w.session.held(c).Reread(id, w.lock)
	var earlier []object.Map
	for _, version := range reread.Earlier {
		if content := w.earlierVersion(version); content != nil {
			earlier = append(earlier, content)
		}
	}
	if len(earlier) > 0 {
		own := slices.DeleteFunc(c.own.Since(w.at.key(), reread.Earlier[0]), func(own bases.OwnWrite) bool { return !slices.Contains(reread.Own, own.Version) })
		rules.Reread = &resolve.Reread{
			Earlier: earlier, Own: w.at.pastWrites(ctx, w.session, w.obj, own, false), AheadOfCache: reread.Ahead,
			MayRefuse: func() bool { return w.session.mayRefuse(w.refusedBy(merge.StaleData), eachRun) },
		}
	}
}

func (w *write) refusedBy(rule merge.Rule) refusedWrite {
	return refusedWrite{w.at.object(), w.subresource, rule}
}

// conclude records and reports the outcome, and returns the caller's error.
func (w *write) conclude(ctx context.Context, outcome resolve.Outcome) error {
	c, err := w.at.client, outcome.Err
	if refusal := outcome.Refusal; refusal != nil {
		status, _ := wire.StaleStatus(err)
		err = c.settings.Refused(status, refusal)
		report.Refusals.WithLabelValues(w.at.kindName(), string(refusal.Rule)).Inc()
		if refusal.Rule == merge.Recreated && w.lock != "" {
			w.session.setReplaced(w.at.object(), w.obj.GetUID())
		}
	}
	if outcome.Merged != nil && w.stored {
		report.Merges.WithLabelValues(w.at.kindName()).Inc()
	}
	if outcome.Absorbed > 0 {
		report.Absorbed.WithLabelValues(w.at.kindName()).Add(float64(outcome.Absorbed))
	}
	w.report(ctx, outcome)
	if w.data != nil && err == nil && outcome.Lost == nil {
		w.session.noteHarmless(w.refusedBy(merge.ListChanged))
	}
	if outcome.Imposed {
		w.at.noteImposed(w.session, err)
	} else {
		w.noteOutcome(ctx, outcome.Unsent, err)
	}
	return err
}
