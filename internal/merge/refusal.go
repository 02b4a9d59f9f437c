package merge

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

// Rule names a reason not to merge. Its values label metrics.
type Rule string

// The cells of the table that refuse.
const (
	SpecChanged     Rule = "spec-changed"
	StatusChanged   Rule = "status-changed"
	SameField       Rule = "same-field"
	WritesLabels    Rule = "writes-labels"
	RemovesLink     Rule = "removes-finalizer-or-owner"
	MetadataChanged Rule = "metadata-changed"
)

// The rules beside the table.
const (
	Recreated      Rule = "recreated"
	Deleting       Rule = "deleting"
	TwoControllers Rule = "two-controllers"
	NoChange       Rule = "no-change"
	OwnManager     Rule = "own-manager"
	UnknownRemover Rule = "unknown-remover"
	HiddenField    Rule = "hidden-field"
	LostReadiness  Rule = "lost-readiness"
	DependsOn      Rule = "depends-on"
	StaleData      Rule = "stale-data"
	Adoption       Rule = "adoption"
	ListChanged    Rule = "list-changed"
)

// The reasons that lie with the caller of [Merge] rather than with the changes.
const (
	NoBase         Rule = "no-base"
	Unreadable     Rule = "unreadable"
	Deleted        Rule = "deleted"
	UnknownOutcome Rule = "unknown-outcome"
	Strict         Rule = "strict"
	Precondition   Rule = "precondition"
	ObserveOnly    Rule = "observe-only"
	Contended      Rule = "contended"
	OwnWrite       Rule = "own-write"
	LeftScope      Rule = "left-scope"
	Rejected       Rule = "rejected"
)

var explanations = map[Rule]string{
	SpecChanged:     "the spec changed since the object was read",
	StatusChanged:   "both writes change status",
	SameField:       "both writes change the same field",
	WritesLabels:    "a write of labels or annotations may be meant as a lock",
	RemovesLink:     "a finalizer or owner is only removed from the newest version",
	MetadataChanged: "metadata other than labels, annotations, finalizers and owners changed",
	Recreated:       "the object was deleted and created again",
	Deleting:        "the object's deletion began since it was read",
	TwoControllers:  "the object would have two controller owners",
	NoChange:        "this write changes nothing, so it would only undo the other",
	OwnManager:      "another process wrote under this field manager's name",
	UnknownRemover:  "a field was removed, and nothing shows by whom",
	HiddenField:     "the write would replace content that its Go type or cache transform hides",
	LostReadiness:   "the object became less ready since it was read",
	DependsOn:       "a field changed that writes of this kind are declared to depend on",
	StaleData:       "this write carries data from an earlier read under a newer version",
	Adoption:        "this write adds a controller owner, and the labels changed",
	ListChanged:     "this patch would erase a change to a list since the object was read",
	LeftScope:       "the object has left the cache's selectors",
	Rejected:        "the server rejected the merged write",
	NoBase:          "the version that was read is no longer known",
	Unreadable:      "the newest version could not be read",
	Deleted:         "the object was deleted",
	UnknownOutcome:  "the result of an earlier write of this program is not known, so that may be the other write",
	Strict:          "merging is turned off for this write",
	Precondition:    "a patch, apply or delete with a precondition is never merged",
	ObserveOnly:     "it would have merged, but merging is off",
	Contended:       "the object changed again at each attempt",
	OwnWrite:        "this program has itself written the object since that version, so its copy is stale",
}

// Explanation says in a clause what the rule means.
func (r Rule) Explanation() string { return explanations[r] }

// Refusal is why two writes were not merged.
type Refusal struct {
	Rule Rule
	// Ours and Theirs are the fields, of each side, that the rule is about.
	Ours, Theirs []object.Path
	// Managers made their changes, as far as managedFields tell.
	Managers []string
}

// Refuse returns a refusal under rule that names the given changes.
func Refuse(rule Rule, ours, theirs []Change) *Refusal {
	r := &Refusal{Rule: rule}
	for _, change := range ours {
		r.Ours = append(r.Ours, change.Path)
	}
	for _, change := range theirs {
		r.Theirs = append(r.Theirs, change.Path)
		if !change.presumed {
			r.Managers = append(r.Managers, change.Managers...)
		}
	}
	slices.Sort(r.Managers)
	r.Managers = slices.Compact(r.Managers)
	return r
}

// String gives one line, with no field's value and no control character.
func (r *Refusal) String() string {
	return fmt.Sprintf("not merged (%s): %s", r.Rule, r.Rule.Explanation()) + r.Sides()
}

// Sides gives the clauses that name writers and fields, each after a semicolon.
func (r *Refusal) Sides() string {
	text := ""
	writer := "another writer"
	if len(r.Managers) > 0 {
		writer = firstFew(r.Managers, strconv.Quote)
	}
	if len(r.Theirs) > 0 {
		text += "; " + writer + " changed " + firstFew(r.Theirs, object.Path.String)
	} else if len(r.Managers) > 0 {
		text += "; the other writer was " + writer
	}
	if len(r.Ours) > 0 {
		text += "; this write changes " + firstFew(r.Ours, object.Path.String)
	}
	return text
}

func firstFew[T any](items []T, format func(T) string) string {
	const shown = 5
	var texts []string
	for _, item := range items[:min(len(items), shown)] {
		texts = append(texts, format(item))
	}
	text := strings.Join(texts, ", ")
	if len(items) > shown {
		text += fmt.Sprintf(" and %d more", len(items)-shown)
	}
	return text
}
