package diagnose

import (
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/wire"
)

// Cause is why a write conflicted.
type Cause string

// Undecided is the cause where the evidence fits several, or none.
const Undecided Cause = "undecided"

// The causes of a stale version.
const (
	OwnCache    Cause = "own-cache"
	Sibling     Cause = "sibling"
	OtherFields Cause = "other-fields" // another writer, and the two would merge
	Overtaken   Cause = "overtaken"    // another writer on other fields, but the two would not merge
	SameField   Cause = "same-field"
	OtherWriter Cause = "other-writer" // and the failed write's fields are unknown
	Quota       Cause = "quota"
)

// The other causes.
const (
	Deleted        Cause = "deleted"
	Recreated      Cause = "recreated"
	FieldOwnership Cause = "field-ownership"
	AlreadyExists  Cause = "already-exists"
	Deleting       Cause = "deleting"
	GeneratedName  Cause = "generated-name"
	Binding        Cause = "binding"
	Allocator      Cause = "allocator"
)

// Certainty is how far the evidence carries a cause. It is empty for [Undecided].
type Certainty string

// The certainties, from the strongest.
const (
	Certain Certainty = "certain"
	Likely  Certainty = "likely"
)

// Entry is one conflict.
type Entry struct {
	// Resource, Name, Managers and Fields come from the server's message alone.
	Resource string       `json:"resource"`
	Name     string       `json:"name"`
	Type     logscan.Type `json:"type"`
	Managers []string     `json:"managers"`
	Fields   []string     `json:"fields"`

	Place
	Time       time.Time `json:"time,omitzero"`
	Namespace  string    `json:"namespace,omitempty"`
	Controller string    `json:"controller,omitempty"`
	// Audit is set if the record is an audit event.
	Audit *Pair `json:"audit,omitempty"`
}

// Place is where in the input a record starts.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

// Pair is a failed request and the write that beat it.
type Pair struct {
	Failed Write `json:"failed"`
	// Winner is nil if the log does not have it.
	Winner   *Write  `json:"winner,omitempty"`
	PairedBy Pairing `json:"pairedBy,omitempty"`
}

// Pairing is how a winner was found.
type Pairing string

// The pairings. Only the first is exact.
const (
	ByVersion Pairing = "resourceVersion"
	ByTime    Pairing = "time"
)

// Write is a write as history or an audit log shows it.
type Write struct {
	// Manager is empty if the write cannot be attributed.
	Manager string `json:"manager"`
	// Event is set for a write from history, and Verb for one from an audit log.
	Event       history.Event `json:"event,omitempty"`
	Verb        wire.Verb     `json:"verb,omitempty"`
	Subresource string        `json:"subresource,omitempty"`
	Time        time.Time     `json:"time,omitzero"`
	Version     string        `json:"resourceVersion,omitempty"`
	Fields      []string      `json:"fields,omitempty"`
	User        string        `json:"user,omitempty"`
	AuditID     string        `json:"auditID,omitempty"`
}

// Group is the conflicts of one controller on one object with one cause.
type Group struct {
	// Object's Name is empty if the log does not name it, and "(others)" for the
	// objects past the limit on groups.
	Object     logscan.Object `json:"object"`
	Controller string         `json:"controller,omitempty"`
	Type       logscan.Type   `json:"type"`
	Count      int            `json:"count"`
	FirstSeen  time.Time      `json:"firstSeen,omitzero"`
	LastSeen   time.Time      `json:"lastSeen,omitzero"`
	// FirstAt is where the first conflict of the controller on the object is.
	FirstAt Place `json:"firstAt"`
	// Finding is that of the latest conflict among the least certain.
	Finding
	// Writer is the sort of program that made the failed writes, if a record shows it.
	Writer Writer `json:"writer,omitempty"`
	Advice

	signs
	variant logscan.Variant
}

// Finding is what the evidence says about a conflict.
type Finding struct {
	Cause     Cause     `json:"cause"`
	Certainty Certainty `json:"certainty,omitempty"`
	// Candidates are the causes that an undecided finding is between, if it is narrowed down.
	Candidates []Cause `json:"candidates,omitempty"`
	// Rule is that by which Truce refused to merge the write, if the error has it.
	Rule string `json:"rule,omitempty"`
	// Evidence is in sentences.
	Evidence []string `json:"evidence"`
	// Failed is known only from an audit log.
	Failed *Write `json:"failed,omitempty"`
	Winner *Write `json:"winner,omitempty"`
	// Writes are the stored ones around the time of the conflict, oldest first.
	Writes []Write         `json:"writes,omitempty"`
	Owners []logscan.Owner `json:"owners,omitempty"`
}

// Report is the outcome of an analysis.
type Report struct {
	// Groups are largest first.
	Groups []Group `json:"groups"`
	// Warnings name what could not be read or looked up.
	Warnings []string `json:"warnings"`
	// Reports are the library's, the gravest first.
	Reports []LibraryReport `json:"reports"`
}

// Total returns the number of conflicts.
func (r Report) Total() int {
	total := 0
	for _, g := range r.Groups {
		total += g.Count
	}
	return total
}
