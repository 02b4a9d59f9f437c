package merge

import "github.com/truce-k8s/truce/internal/object"

// Reverts looks for old data under a new version. earlier is a version before
// w.Base that the author also held, and w.Own are the author's own writes since.
//
// It returns a refusal if w undoes another writer's change by putting back the value
// that earlier had, or if w claims to have observed a generation that earlier
// did not have. Either may be meant, so the caller decides.
func (w Write) Reverts(earlier object.Map) *Refusal {
	if !metadata(earlier, "uid").equal(metadata(w.Base, "uid")) {
		return nil
	}
	theirs := w.byOthers(Write{Base: earlier, Independent: w.Independent}.Rival(w.Base, w.Base))
	find := finder{}
	reverted := filter(theirs, func(c Change) bool {
		if !w.Part.sends(c) || isBookkeeping(c.Path) {
			return false
		}
		sent := find.lookup(w.Ours, c.Path)
		if c.Area == Conditions {
			// If only the timestamps of a condition changed, putting it back loses nothing.
			return !equalButForTimes(c.Before, c.After) && equalButForTimes(c.Before, sent.data)
		}
		return sent.equal(c.before())
	})
	if len(reverted) > 0 {
		return Refuse(StaleData, nil, reverted)
	}

	generation := metadata(w.Base, "generation")
	claims := filter(within(w.Changes(), Conditions), func(c Change) bool {
		return observedIn(c.after()).equal(generation) && !observedIn(c.before()).equal(generation)
	})
	spec := within(dependent(theirs), Spec)
	if generation.present && !generation.equal(metadata(earlier, "generation")) && len(claims) > 0 && len(spec) > 0 {
		return Refuse(StaleData, claims, spec)
	}
	return nil
}

// observedIn returns the generation in a condition, or in status.observedGeneration.
func observedIn(v value) value {
	if _, isCondition := v.data.(object.Map); isCondition {
		return v.field("observedGeneration")
	}
	return v
}
