package proxy

import (
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	maxGivenObjects, maxGivenVersions = 20_000, 32
	// maxDelay bounds how far holds are taken to have put a program behind.
	maxDelay = 30 * time.Second
)

// givenVersions knows when the program was given each version of an object, and so
// which one a patch without a lock was made from. A nil one records nothing.
//
// That is the newest, unless the program has been held since the one before. A hold
// delays a patch that was made earlier, so an event that overtakes it meanwhile counts
// as unseen. Otherwise the hold would cause losses that the program does not have alone.
type givenVersions struct {
	// margin is added to the delay, as a program takes a while to get to an event.
	margin time.Duration

	mu    sync.Mutex
	byKey *lru.Cache // Key to []given, in the order of versions
	// held is the sum of all holds so far.
	held time.Duration
}

type given struct {
	version string
	// at is zero until the program has been given the version. held is the sum of holds then.
	at   time.Time
	held time.Duration
	// seen is set if the program asked for this object, or wrote its lists. It is not
	// taken to go back before such a version, so a removal that is repeated passes.
	seen bool
}

func newGivenVersions(margin time.Duration) *givenVersions {
	return &givenVersions{margin: margin, byKey: lru.New(maxGivenObjects)}
}

func (g *givenVersions) addHold(d time.Duration) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.held += d
	}
}

// add joins v with what is known of its version.
func (g *givenVersions) add(key Key, v given) {
	if g == nil || key.Name == "" || v.version == "" {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	all := g.of(key)
	at := slices.IndexFunc(all, func(other given) bool { return !transport.Later(v.version, other.version) })
	if at < 0 {
		at = len(all)
	}
	if at == len(all) || all[at].version != v.version {
		all = slices.Insert(all, at, given{version: v.version})
	}
	if all[at].seen = all[at].seen || v.seen; all[at].at.IsZero() {
		all[at].at, all[at].held = v.at, g.held
	}
	for len(all) > maxGivenVersions || len(all) > 1 && !all[1].at.IsZero() && time.Since(all[1].at) > maxDelay {
		all = slices.Delete(all, 0, 1)
	}
	g.byKey.Add(key, all)
}

// of needs mu.
func (g *givenVersions) of(key Key) []given {
	value, _ := g.byKey.Get(key)
	all, _ := value.([]given)
	return all
}

// candidates returns the versions that a patch sent now may have been made from, newest first.
func (g *givenVersions) candidates(key Key, now time.Time) (versions []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var later given
	for _, v := range slices.Backward(g.of(key)) {
		if v.at.IsZero() {
			continue
		}
		delay := g.held - v.held
		if len(versions) > 0 && (later.seen || delay == 0 || now.Sub(later.at) > min(delay+g.margin, maxDelay)) {
			break
		}
		versions, later = append(versions, v.version), v
	}
	return versions
}

// readVersion returns the version that a patch of lists is taken to be made from, or "".
// That is the newest candidate, unless an earlier one explains the patch better.
func (g *Grant) readVersion(key Key, lists []merge.PatchedList) string {
	ofStatus := slices.ContainsFunc(lists, func(l merge.PatchedList) bool { return l.Path[0] == "status" })
	version, best := "", listEdit{}
	for _, candidate := range g.given.candidates(key, time.Now()) {
		body, _ := g.proxy.versions.Find(key, func(b wire.Body) bool { return b.Version == candidate })
		edit, known := editOf(body, lists)
		switch {
		case version == "" || known && edit.likelierThan(best, ofStatus):
			version, best = candidate, edit
		case edit == listEdit{}:
			return version // The patch undoes what came after this one, or there is no telling.
		}
	}
	return version
}

// A listEdit counts the items that a patch adds to the lists of a version, and
// removes from them. An item that it changes is one of each.
type listEdit struct{ added, removed int }

func editOf(object wire.Body, lists []merge.PatchedList) (e listEdit, known bool) {
	content, err := object.Content()
	if err != nil {
		return e, false
	}
	for _, l := range lists {
		items, _ := l.In(content)
		e.added, e.removed = e.added+countMissing(l.Items, items), e.removed+countMissing(items, l.Items)
	}
	return e, true
}

func countMissing(items, from []any) (n int) {
	for _, item := range items {
		if !slices.ContainsFunc(from, func(other any) bool { return merge.SameItems([]any{item}, []any{other}) }) {
			n++
		}
	}
	return n
}

// likelierThan reports whether a program made e of an earlier version, rather than later of
// a later one. When in doubt it did not: a program that answers another's change would
// have its answer dropped each time, and a patch that a hold has delayed is rare.
func (e listEdit) likelierThan(later listEdit, ofStatus bool) bool {
	switch {
	case e == listEdit{}:
		// Nobody sends finalizers, owners or taints as they are. Programs do send their
		// conditions so, and that is no repair if the later version has them all.
		return ofStatus && later.added == 0
	case ofStatus && e.removed >= later.removed:
		return false // The patch puts back conditions that were removed, most likely its own.
	}
	return e.added+e.removed < later.added+later.removed
}

func hasLists(object wire.Body, lists []merge.PatchedList) bool {
	content, err := object.Content()
	return err == nil && !slices.ContainsFunc(lists, func(l merge.PatchedList) bool {
		items, _ := l.In(content)
		return !merge.SameItems(items, l.Items)
	})
}

// noteAnswer records the version that a write is answered with.
func (g *Grant) noteAnswer(req *Request, lists []merge.PatchedList, answer wire.Body) {
	if g.given == nil || !req.IsWhole() || req.Verb == wire.Delete || req.Verb == wire.DeleteCollection {
		return
	}
	key := req.KeyOf(answer)
	v := given{version: answer.Version, at: time.Now(), seen: len(lists) > 0 || !req.IsMergePatch()}
	if len(lists) > 0 && !hasLists(answer, lists) && len(g.watches.covering(key)) > 0 {
		// Items were kept. A program that goes by its watch lacks them until the event.
		v.at = time.Time{}
	}
	g.given.add(key, v)
}
