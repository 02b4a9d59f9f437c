package merge

import (
	"slices"
	"time"

	"github.com/truce-k8s/truce/internal/object"
)

// Author is the managedFields entry that one write left.
type Author struct {
	Manager, Operation, Subresource string
	// Time has whole seconds, and is zero where the entry has none.
	Time time.Time
}

// entry is one item of managedFields.
type entry struct {
	Author
	// fields is its FieldsV1 tree.
	fields object.Map
}

func entriesOf(obj object.Map) []entry {
	var entries []entry
	for _, item := range metadata(obj, "managedFields").items() {
		text := func(name string) string { return some(item).field(name).text() }
		at, _ := time.Parse(time.RFC3339, text("time")) // An entry without a time gets the zero time.
		fields, _ := some(item).field("fieldsV1").data.(object.Map)
		entries = append(entries, entry{Author{text("manager"), text("operation"), text("subresource"), at.UTC()}, fields})
	}
	return entries
}

// continues reports whether e is the same entry as old, at whatever time.
func (e entry) continues(old entry) bool {
	old.Time = e.Time
	return e.Author == old.Author
}

// renewed returns the entries of after that are new, or have a new time. Their managers wrote in between.
func renewed(before, after []entry) []entry {
	return filter(after, func(e entry) bool {
		return !slices.ContainsFunc(before, func(old entry) bool { return old.Author == e.Author })
	})
}

func managerNames(entries []entry) []string {
	var names []string
	for _, e := range entries {
		names = append(names, e.Manager)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// AuthorOf returns who made the single write that turned before into after,
// given its changes. It reports false where no entry shows it: after an update
// that only removed fields, a request to delete, or where managedFields were cleared.
func AuthorOf(changes []Change, before, after object.Map) (Author, bool) {
	// The server makes these two up when it tidies the entries.
	isWriter := func(e entry) bool { return e.Manager != "before-first-apply" && e.Manager != "ancient-changes" }
	was, is := entriesOf(before), entriesOf(after)
	found := filter(renewed(was, is), isWriter)
	if len(found) != 1 {
		// A second write within one second leaves the entry's time as it was, so
		// look for the owners of the changed fields among the newest entries.
		found = nil
		find := finder{}
		for _, change := range filter(changes, func(c Change) bool { return c.Op != Removed }) {
			found = append(found, filter(find.owners(change, is), func(e entry) bool {
				return isWriter(e) && (e.Time.IsZero() || !slices.ContainsFunc(was, func(old entry) bool { return old.Time.After(e.Time) }))
			})...)
		}
	}
	if len(found) == 0 || slices.ContainsFunc(found, func(e entry) bool { return e.Author != found[0].Author }) {
		return Author{}, false
	}
	return found[0].Author, true
}
