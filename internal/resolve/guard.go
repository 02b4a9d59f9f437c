package resolve

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// verdict is what a patch would do to the changes that others have made since its base.
type verdict struct {
	// fields is the merge patch to send. It preserves the changes in kept, and would erase those in lost.
	fields     object.Map
	kept, lost []merge.Change
	// bySiblings means that only this process has changed the patch's lists.
	bySiblings bool
}

// run sends the patch so that it erases nothing that its author never saw. It reports
// false, having stored nothing, if the patch is to be sent as it is.
func (g *guard) run(ctx context.Context) bool {
	if g.Patch.TakeTurn != nil {
		defer g.Patch.TakeTurn(ctx)()
	}
	if g.Lock != "" {
		return g.runUnderLock(ctx)
	}
	version, stored := g.Patch.History.Later()
	v := verdict{fields: g.fields}
	if version == "" {
		version = g.Patch.Version
	}
	for try := range Attempts + 1 {
		if try > 0 || version != g.Patch.Version {
			if g.dropIgnored(ctx); len(g.lists) == 0 {
				return false
			}
			if stored == nil {
				newest, refusal := g.readNewest(ctx)
				if refusal != nil {
					return false
				} else if try > 0 && newest.GetResourceVersion() == version {
					return true // The failure was not about the version.
				}
				version, stored = newest.GetResourceVersion(), newest.Object
			}
			var known bool
			if v, known = g.judge(ctx, stored); !known {
				return false
			} else if g.mustGiveUp(v) {
				return g.giveUp(ctx, v)
			}
		}
		answer := g.send(ctx, g.locked(v.fields, version))
		// The server applies a JSON patch before it compares versions.
		if raced := wire.IsStale(answer.Err) || g.operations != nil && wire.IsUnappliedPatch(answer.Err); !raced {
			return g.conclude(ctx, v, answer)
		}
		g.out.Absorbed, stored = g.out.Absorbed+1, nil
	}
	return g.giveUp(ctx, v)
}

// runUnderLock handles a patch that was computed from one version and carries a later one,
// as CreateOrPatch's second does. That lock stays, but does not cover the time before it.
func (g *guard) runUnderLock(ctx context.Context) bool {
	if g.dropIgnored(ctx); len(g.lists) == 0 {
		return false
	}
	stored := g.Patch.History.At(ctx, g.Lock)
	if stored == nil {
		return false
	}
	v, known := g.judge(ctx, stored)
	switch {
	case !known || len(v.kept)+len(v.lost) == 0:
		return false
	case g.mustGiveUp(v):
		return g.giveUp(ctx, v)
	}
	answer := g.send(ctx, g.locked(v.fields, g.Lock))
	return !wire.IsStale(answer.Err) && g.conclude(ctx, v, answer)
}

func (g *guard) mustGiveUp(v verdict) bool {
	return len(v.lost) > 0 || len(v.kept) > 0 && g.ObserveOnly
}

// conclude handles any answer but a conflict over the version. Like run, it reports whether the write is finished.
func (g *guard) conclude(ctx context.Context, v verdict, answer Answer) bool {
	if len(v.kept) > 0 && isRejection(answer) {
		return g.giveUp(ctx, v) // Both sides' items may be invalid together, as two controller owners are.
	}
	if len(v.kept) > 0 && answer.Err == nil {
		g.out.Prevented = merge.Refuse("", nil, v.kept)
	}
	return true
}

// giveUp ends a patch that cannot be stored beside the others' changes: with a conflict
// where a rerun follows, and else by sending all of it as it is.
func (g *guard) giveUp(ctx context.Context, v verdict) bool {
	about := merge.Refuse("", nil, slices.Concat(v.lost, v.kept))
	if len(about.Theirs) == 0 {
		for _, l := range g.lists {
			about.Ours = append(about.Ours, l.Path)
		}
	}
	if p := g.Patch; !g.ObserveOnly && p.MayRefuse != nil && p.MayRefuse(v.bySiblings && len(about.Theirs) > 0) {
		if about.Rule = merge.ListChanged; len(about.Theirs) == 0 {
			about.Rule = merge.Contended
		}
		g.impose(about)
		g.out.Absorbed = 0
	} else if g.send(ctx, nil).Err == nil {
		g.out.Lost = about
	}
	return true
}

// judge compares the patch with the stored object. It reports false if the changes since
// the base cannot be found out, or if none of the patch's lists needs a guard.
func (g *guard) judge(ctx context.Context, stored object.Map) (v verdict, known bool) {
	p, v := g.Patch, verdict{fields: g.fields}
	if p.From != nil && !g.differ(p.From(), stored) {
		return v, true
	}
	newest := &unstructured.Unstructured{Object: stored}
	versions, rule := g.adapter.Versions(ctx, Search{Server: true, Newest: newest.GetResourceVersion()})
	if rule != "" {
		return v, false
	}
	from := versions.Base
	switch {
	case g.operations != nil:
		g.lists, from = merge.PositionedLists(g.operations, versions.Base), nil
		g.lists = slices.DeleteFunc(g.lists, func(l merge.PatchedList) bool { return g.Subresource != "" && !inStatus(l) })
		g.dropIgnored(ctx)
	case p.From != nil:
		from = p.From()
	}
	steps, bySiblings, known := g.steps(ctx, versions, stored)
	if p.From != nil {
		g.dropStated(from, versions, steps)
	}
	if !known || len(g.lists) == 0 {
		return v, false
	}

	v.bySiblings = bySiblings
	replaced := newest.GetUID() != (&unstructured.Unstructured{Object: versions.Base}).GetUID()
	for _, l := range g.lists {
		result := l.Overwrites(p.Kind.GroupKind(), from, steps)
		if v.lost = append(v.lost, result.Lost...); len(result.Kept) == 0 {
			continue
		}
		// Items are not combined with those of a replacement, since ours were meant for the deleted object.
		if fields, err := g.withItems(v.fields, l, stored, result.Items); err == nil && !replaced && !g.undoesRestated(l, versions.Base, result.Items) {
			v.fields, v.kept = fields, append(v.kept, result.Kept...)
		} else {
			v.lost = append(v.lost, result.Kept...)
		}
	}
	return v, true
}

// undoesRestated reports whether a raw patch repeats a list exactly as base has it, and merged lacks one of
// its items. A computed patch would have left out an unchanged list, so the author means those items to be there.
func (g *guard) undoesRestated(l merge.PatchedList, base object.Map, merged []any) bool {
	read, _ := l.In(base)
	return g.Patch.From == nil && g.Patch.Holds == nil && merge.SameItems(read, l.Items) && slices.ContainsFunc(l.Items, func(item any) bool {
		return !slices.ContainsFunc(merged, func(kept any) bool { return merge.SameItems([]any{item}, []any{kept}) })
	})
}

// dropStated stops guarding each list that the author has edited in the copy that it gave MergeFrom.
// That is how a program makes a patch carry a list whole, so the list is stated outright. An edit that
// the author has since stored does not count: Flux's helper computes each patch from the object of the one before.
func (g *guard) dropStated(from object.Map, versions Versions, steps []merge.Step) {
	seen, _, _ := versions.View(from) // It is nil if it does not fit the base's Go type.
	g.lists = slices.DeleteFunc(g.lists, func(l merge.PatchedList) bool {
		read, _ := l.In(versions.Base)
		held, _ := l.In(from)
		converted, _ := l.In(seen)
		stored := slices.ContainsFunc(steps, func(s merge.Step) bool { return s.Own && l.Differs(s.Before, s.After) })
		return !stored && !merge.SameItems(read, held) && (seen == nil || !merge.SameItems(read, converted))
	})
}

func (g *guard) differ(a, b object.Map) bool {
	return slices.ContainsFunc(g.lists, func(l merge.PatchedList) bool { return l.Differs(a, b) })
}
