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

// AuthorOf returns who made the single write that turned before into after,
// given its changes. It reports false where no entry shows it: after an update
// that only removed fields, a request to delete, or where managedFields were cleared.
func AuthorOf(changes []Change, before, after object.Map) (Author, bool) {
	var known []Author
	var latest time.Time
	for _, item := range metadata(before, "managedFields").items() {
		a := authorIn(some(item))
		if known = append(known, a); a.Time.After(latest) {
			latest = a.Time
		}
	}
	var found []Author
	note := func(a Author) {
		// The server makes these two up when it tidies the entries.
		if a.Manager != "before-first-apply" && a.Manager != "ancient-changes" && !slices.Contains(found, a) {
			found = append(found, a)
		}
	}
	for _, item := range metadata(after, "managedFields").items() {
		if a := authorIn(some(item)); !slices.Contains(known, a) {
			note(a)
		}
	}
	if len(found) != 1 {
		// A second write within one second leaves the entry's time as it was.
		found = nil
		find := finder{}
		for _, change := range filter(changes, func(c Change) bool { return c.Op != Removed }) {
			for _, entry := range find.owners(change, after) {
				if a := authorIn(entry); a.Time.IsZero() || !a.Time.Before(latest) {
					note(a)
				}
			}
		}
	}
	if len(found) != 1 {
		return Author{}, false
	}
	return found[0], true
}

func authorIn(entry value) Author {
	at, _ := time.Parse(time.RFC3339, entry.field("time").text()) // None gives the zero time.
	return Author{entry.field("manager").text(), entry.field("operation").text(), entry.field("subresource").text(), at.UTC()}
}

// LastWriters names the managers whose entries in obj have the latest time. Times have whole seconds,
// and a write that only removes fields leaves none, so this does not tell who wrote last.
func LastWriters(obj object.Map) []string {
	var latest time.Time
	var entries []value
	for _, item := range metadata(obj, "managedFields").items() {
		switch at := authorIn(some(item)).Time; {
		case at.After(latest):
			latest, entries = at, []value{some(item)}
		case at.Equal(latest):
			entries = append(entries, some(item))
		}
	}
	return managerNames(entries)
}
