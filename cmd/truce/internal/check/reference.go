package check

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// A reference is what some undisturbed runs agree on. It is made whole by [newReference] and
// never changes: more runs make a new one.
type reference struct {
	runs    []*outcome
	names   vocabulary
	ignored []ignored
	// states has, for each step, the state in which each run ended it.
	states [][]state
	// noisy has the fields that differed between runs at any step, and noisyKeys the maps whose keys did.
	noisy, noisyKeys sets.Set[fieldID]
	// copies has, for each step, the noisy fields that held another's value in every run.
	copies [][]copied
	// longestGap is the longest time without a change that a step went on after.
	longestGap time.Duration
}

type fieldID struct {
	id   id
	path string
}

type copied struct{ from, to fieldID }

func newReference(runs []*outcome, names vocabulary, ignored []ignored) *reference {
	r := &reference{runs: runs, names: names, ignored: ignored, noisy: sets.Set[fieldID]{}, noisyKeys: sets.Set[fieldID]{}}
	for step := range runs[0].snapshots {
		var states []state
		for _, run := range runs {
			states = append(states, stateOf(run.snapshots[step], names, ignored))
			r.longestGap = max(r.longestGap, run.longestGap())
		}
		r.states = append(r.states, states)
		var noisy []fieldID
		r.eachField(step, func(f fieldID, values []field) {
			counts := tally(values)
			if len(counts) > 1 {
				noisy = append(noisy, f)
			}
			if len(values) > 1 && counts[""] == len(values)-1 {
				r.noisyKeys.Insert(fieldID{f.id, parentOf(f.path, states, f.id)})
			}
		})
		r.noisy.Insert(noisy...)
		r.copies = append(r.copies, findCopies(states, noisy))
	}
	return r
}

// eachField gives each field's value in the runs that have the commonest number of its objects.
func (r *reference) eachField(step int, do func(fieldID, []field)) {
	for i := range idsOf(r.states[step]...) {
		counts := tally(r.counts(step, i))
		usual := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int { return counts[a] - counts[b] })
		n, _ := strconv.Atoi(usual)
		peers := r.peers(step, i, n)
		for path := range pathsOf(peers...) {
			do(fieldID{i, path}, valuesAt(peers, path))
		}
	}
}

func (r *reference) counts(step int, i id) (counts []field) {
	for _, s := range r.states[step] {
		counts = append(counts, number(s.get(i).count()))
	}
	return counts
}

// count is zero for a preset object, as for one that no run touched. Its fields say if it has gone.
func (g *group) count() int {
	if g.preset {
		return 0
	}
	return len(g.names)
}

// peers returns the runs' groups that have n objects.
func (r *reference) peers(step int, i id, n int) (peers []*group) {
	for _, s := range r.states[step] {
		if g := s.get(i); g.count() == n {
			peers = append(peers, g)
		}
	}
	return peers
}

func idsOf(states ...state) sets.Set[id] {
	ids := sets.Set[id]{}
	for _, s := range states {
		ids.Insert(slices.Collect(maps.Keys(s))...)
	}
	return ids
}

func pathsOf(groups ...*group) sets.Set[string] {
	paths := sets.Set[string]{}
	for _, g := range groups {
		paths.Insert(slices.Collect(maps.Keys(g.fields))...)
	}
	return paths
}

func valuesAt(groups []*group, path string) (values []field) {
	for _, g := range groups {
		values = append(values, g.fields[path])
	}
	return values
}

func tally(values []field) map[string]int {
	counts := map[string]int{}
	for _, f := range values {
		counts[f.value]++
	}
	return counts
}

// parentOf returns the longest start of path under which another run has a field too. The key after it is the random one.
func parentOf(path string, states []state, i id) string {
	for end := strings.LastIndexAny(path, ".["); end > 0; end = strings.LastIndexAny(path[:end], ".[") {
		having := 0
		for _, s := range states {
			if slices.ContainsFunc(slices.Collect(maps.Keys(s.get(i).fields)), func(other string) bool { return isUnder(other, path[:end]) }) {
				having++
			}
		}
		if having > 1 {
			return path[:end]
		}
	}
	return path
}

var position = regexp.MustCompile(`\.\d+\b`)

// isReordered reports whether the field at path differs between a and b only because a list is in another order.
// A list that is made from a Go map changes its order too seldom for the reference runs to show that.
func isReordered(path string, a, b fields) bool {
	anyItem := position.ReplaceAllString(path, "")
	values := func(all fields) (found []string) {
		for other, f := range all {
			if position.ReplaceAllString(other, "") == anyItem {
				found = append(found, f.value)
			}
		}
		slices.Sort(found)
		return found
	}
	return anyItem != path && slices.Equal(values(a), values(b))
}

func isUnderAny(f fieldID, parents sets.Set[fieldID]) bool {
	return slices.ContainsFunc(parents.UnsortedList(), func(parent fieldID) bool { return parent.id == f.id && isUnder(f.path, parent.path) })
}

func isUnder(path, parent string) bool {
	return strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
}

// findCopies finds what can still be checked of a random value, such as a password: that its copies and checksums follow it.
func findCopies(states []state, noisy []fieldID) (copies []copied) {
	for _, from := range noisy {
		for _, to := range noisy {
			if c := (copied{from, to}); from != to && !slices.ContainsFunc(states, func(s state) bool { return !c.holds(s) }) {
				copies = append(copies, c)
			}
		}
	}
	return copies
}

func (c copied) values(s state) (from, to field) {
	return s.get(c.from.id).fields[c.from.path], s.get(c.to.id).fields[c.to.path]
}

func (c copied) holds(s state) bool {
	// A shorter value occurs by chance.
	const minLength = 8
	from, to := c.values(s)
	if len(from.value) < minLength || len(to.value) < minLength {
		return false
	}
	sum := sha256.Sum256([]byte(from.value))
	return strings.Contains(to.value, from.value) || strings.Contains(to.value, hex.EncodeToString(sum[:minLength/2]))
}

// compare returns how a snapshot at the end of step departs from the reference. A nil
// reference expects only that nothing is stuck.
func (r *reference) compare(step int, s snapshot) (found differences) {
	if r == nil {
		for i, g := range stateOf(s, nil, nil) {
			if g.fields[terminating].value != "" {
				found = append(found, stuck(i, g))
			}
		}
		return found.sorted()
	}
	got := stateOf(s, r.names, r.ignored)
	for i := range idsOf(append(slices.Clip(r.states[step]), got)...) {
		found = append(found, r.compareGroup(step, i, got.get(i))...)
	}
	for _, c := range r.copies[step] {
		if from, to := c.values(got); from.value != "" && to.value != "" && !c.holds(got) {
			found = append(found, difference{
				harm: Differs, id: c.to.id, names: got.get(c.to.id).names, path: c.to.path,
				want: field{value: "derived from " + c.from.path + " of " + c.from.id.String()}, got: field{value: "not so"},
			})
		}
	}
	return found.sorted()
}

func stuck(i id, g *group) difference {
	var finalizers []string
	for path, f := range g.fields {
		if isUnder(path, "metadata.finalizers") {
			finalizers = append(finalizers, f.value)
		}
	}
	slices.Sort(finalizers)
	return difference{harm: Stuck, id: i, names: g.names, since: g.since, got: field{value: strings.Join(finalizers, ", ")}}
}

func (r *reference) compareGroup(step int, i id, got *group) (found differences) {
	var counts, created, deleted []int
	mayBeStuck := false
	for _, s := range r.states[step] {
		g := s.get(i)
		counts, created, deleted = append(counts, g.count()), append(created, g.created), append(deleted, g.deleted)
		mayBeStuck = mayBeStuck || g.fields[terminating].value != ""
	}
	add := func(harm Harm, path string, want, value field) {
		found = append(found, difference{harm, i, got.names, path, want, value, cmp.Or(got.since, r.states[step][0].get(i).since)})
	}
	if most := slices.Max(created); got.created > most {
		add(CreatedTooMuch, "", number(most), number(got.created))
	}
	if most := slices.Max(deleted); got.deleted > most {
		add(DeletedTooMuch, "", number(most), number(got.deleted))
	}
	switch n := got.count(); {
	case got.fields[terminating].value != "" && !mayBeStuck:
		return append(found, stuck(i, got))
	case n > slices.Max(counts):
		add(TooMany, "", number(slices.Max(counts)), number(n))
	case n < slices.Min(counts):
		add(TooFew, "", number(slices.Min(counts)), number(n))
	}
	peers := r.peers(step, i, got.count())
	if len(peers) == 0 {
		return found
	}
	for path := range pathsOf(append(peers, got)...) {
		if values := valuesAt(peers, path); r.departs(fieldID{i, path}, values, got.fields[path]) && !isReordered(path, peers[0].fields, got.fields) {
			add(Differs, path, values[0], got.fields[path])
		}
	}
	return found
}

func (r *reference) departs(f fieldID, want []field, got field) bool {
	counts := tally(want)
	switch _, isNumber := strconv.ParseFloat(want[0].value, 64); {
	case counts[got.value] > 0:
		return false
	case got.value == currentGeneration || counts[otherGeneration] > 0:
		return false
	case r.noisy.Has(f) || len(counts) > 1:
		// Any value will do, but there must be one. A number may be zero, which counts as absent.
		return got.value == "" && isNumber != nil
	case counts[""] > 0:
		return !isUnderAny(f, r.noisyKeys)
	}
	return true
}

// undecided returns, by step, the fields and numbers of objects that varied and yet repeated. Only more runs tell noise from a race.
func (r *reference) undecided() map[int]differences {
	return r.varying(func(values []field) bool { return len(tally(values)) < len(values) })
}

// unstable returns, by step, what took a few fixed values in turn. A clock also repeats its values, but never goes back to one.
func (r *reference) unstable() map[int]differences {
	return r.varying(func(values []field) bool {
		const few = 3
		counts := slices.Sorted(maps.Values(tally(values)))
		turns := len(slices.CompactFunc(slices.Clone(values), sameField))
		return len(counts) <= max(few, len(values)/2) && counts[len(counts)-2] > 1 && turns > len(counts) &&
			// A random value from a small range also repeats now and then, so with many values several must repeat.
			(len(counts) <= few || counts[len(counts)-few] > 1)
	})
}

func (r *reference) varying(wanted func(values []field) bool) map[int]differences {
	found := map[int]differences{}
	for step, states := range r.states {
		consider := func(f fieldID, values []field) {
			if other := slices.IndexFunc(values, func(v field) bool { return !sameField(v, values[0]) }); other > 0 && wanted(values) {
				found[step] = append(found[step], difference{harm: Unstable, id: f.id, path: f.path, want: values[0], got: values[other]})
			}
		}
		for i := range idsOf(states...) {
			consider(fieldID{id: i}, r.counts(step, i))
		}
		r.eachField(step, consider)
	}
	return found
}

// withoutOutliers leaves out a run or two that alone departed from all the others. Those were
// cut short, or met a rare race, and either way they would hide the same harm under a fault.
func (r *reference) withoutOutliers() []*outcome {
	outliers := sets.Set[*outcome]{}
	r.varying(func(values []field) bool {
		counts := tally(values)
		// A value that only the last run has may come from a clock, so that run is no outlier.
		if odd := slices.IndexFunc(values, func(v field) bool { return counts[v.value] == 1 }); len(counts) == 2 && len(values) == len(r.runs) && odd >= 0 && odd < len(values)-1 {
			outliers.Insert(r.runs[odd])
		}
		return false
	})
	if len(outliers) > 2 {
		return r.runs
	}
	return slices.DeleteFunc(slices.Clone(r.runs), outliers.Has)
}

// firstToDiffer returns the first run in which an unstable field or number is not as in run 0.
func (r *reference) firstToDiffer(step int, d difference) int {
	return max(0, slices.IndexFunc(r.states[step], func(s state) bool {
		if d.path == "" {
			return number(s.get(d.id).count()) == d.got
		}
		return sameField(s.get(d.id).fields[d.path], d.got)
	}))
}
