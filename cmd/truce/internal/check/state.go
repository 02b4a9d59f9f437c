package check

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// A state is a snapshot in the form in which runs are compared. It has the objects that the run has touched.
type state map[id]*group

// A group is the objects of one id. Where there are several, a path has all their values.
type group struct {
	// names are the real names of those that exist.
	names  []string
	fields fields
	// created and deleted count from the start of the run.
	created, deleted int
	// since is the version at which the run first touched one of them.
	since uint64
	// preset marks an object that was there before the run. Its fields are only those that the
	// run has changed, so that what differs between control planes drops out.
	preset bool
}

// get returns an empty group for an id that the run has not touched.
func (s state) get(i id) *group {
	if s[i] == nil {
		return &group{}
	}
	return s[i]
}

const (
	terminating = "metadata.deletionTimestamp"
	// removed is the value of a preset object's field that has gone, and wholeObject the path that stands for the object.
	removed, wholeObject = "(removed)", "(the object)"
	// A generation is compared with its object's own, since faults change how many there are.
	currentGeneration, otherGeneration = "the object's generation", "another generation"
)

func stateOf(s snapshot, v vocabulary, ignored []ignored) state {
	result, mask := state{}, v.textMask(s)
	groupOf := func(obj *unstructured.Unstructured) *group {
		i := v.idOf(obj)
		if result[i] == nil {
			result[i] = &group{fields: fields{}}
		}
		return result[i]
	}
	first := map[key]change{}
	for _, c := range s.history {
		if _, seen := first[c.key]; !seen && isJudged(c.object()) {
			first[c.key] = c
		}
	}
	for k, c := range first {
		g, now := groupOf(c.object()), fields{}
		if obj := s.live[k]; obj != nil {
			g.names, now = append(g.names, qualify(k.namespace, k.name)), comparableFields(obj, ignored, mask)
			slices.Sort(g.names)
		}
		if g.since == 0 || c.version < g.since {
			g.since = c.version
		}
		if c.before != nil {
			g.preset, now = true, changedFields(comparableFields(c.before, ignored, mask), now, s.live[k] == nil)
		}
		for path, f := range now {
			g.fields.add(path, f)
		}
	}
	late := madeForGoneOwners(s.history)
	for _, c := range s.history {
		switch obj := c.object(); {
		case c.before != nil && c.after != nil, late[obj.GetUID()], !isJudged(obj):
		case c.before == nil:
			groupOf(obj).created++
		default:
			groupOf(obj).deleted++
		}
	}
	return result
}

func changedFields(before, after fields, gone bool) fields {
	if gone {
		return fields{wholeObject: {value: removed}}
	}
	for path, f := range before {
		if _, kept := after[path]; !kept {
			after[path] = field{value: removed}
		} else if sameField(f, after[path]) {
			delete(after, path)
		}
	}
	return after
}

// madeForGoneOwners returns the objects whose owners had all been deleted when they were created, and their
// own children. Nearly every operator makes those from a stale cache, and the garbage collector takes them away.
func madeForGoneOwners(history []change) map[types.UID]bool {
	deletedAt, late := map[types.UID]uint64{}, map[types.UID]bool{}
	for _, c := range history {
		if c.after == nil {
			deletedAt[c.before.GetUID()] = c.version
		}
	}
	// In the order of the writes, an owner comes before its children.
	for _, c := range slices.SortedFunc(slices.Values(history), func(a, b change) int { return cmp.Compare(a.version, b.version) }) {
		if c.before == nil {
			owners := c.after.GetOwnerReferences()
			late[c.after.GetUID()] = len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
				return !late[owner.UID] && (deletedAt[owner.UID] == 0 || deletedAt[owner.UID] > c.version)
			})
		}
	}
	return late
}

var (
	generationPath = regexp.MustCompile(`(?i)generation\]?$`)
	// conditionPath captures a condition, and one of its fields.
	conditionPath = regexp.MustCompile(`^(status\b.*[cC]onditions(?:\.[^.]+|\[.+\]))\.(\w+)$`)
	// pastPath matches the fields of a status that tell how a reconcile went. A fault rightly changes them.
	pastPath = regexp.MustCompile(`(?i)^status\..*(duration|elapsed|latency|uptime|attempts?|retries|reconciles|reconciliations|(retry|reconcile|attempt|sync)_?count|last_?error)(_?(seconds|millis|ms))?$`)
)

// comparableFields leaves out what two correct runs may reach the same state with. In a status, zero
// is the same as absent, and so is a condition that is False. A condition's reason and
// message mostly tell the way there, as in Created or Unchanged.
func comparableFields(obj *unstructured.Unstructured, ignored []ignored, mask func(string) string) fields {
	all := fieldsOf(obj, ignored, mask)
	kept := maps.Clone(all)
	for path, f := range all {
		condition := conditionPath.FindStringSubmatch(path)
		switch _, err := strconv.Atoi(f.value); {
		case strings.Contains(path, rivalKey), pastPath.MatchString(path),
			strings.HasPrefix(path, "status") && slices.Contains([]string{"0", "false", emptyString}, f.value),
			condition != nil && (all[condition[1]+".status"].value == "False" || condition[2] != "status" && condition[2] != "observedGeneration"):
			delete(kept, path)
		case err == nil && generationPath.MatchString(path) && !strings.HasPrefix(path, "spec") && !strings.HasPrefix(path, "data"):
			kept[path] = field{value: otherGeneration}
			if f.value == strconv.FormatInt(obj.GetGeneration(), 10) {
				kept[path] = field{value: currentGeneration}
			}
		}
	}
	return kept
}
