package transport

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/wire"
)

// Outcome is what became of a conflict. Its values label metrics.
type Outcome string

// The proxy adds outcomes of its own.
const (
	Merged  Outcome = "merged"
	Refused Outcome = "refused"
	// OtherConflict is not about the object's version, or its merged write failed.
	OtherConflict Outcome = "other"
)

// A Conflict is a 409, from the server or from the proxy in its stead, or the 422 of a JSON patch whose test failed.
type Conflict struct {
	Code int
	Time time.Time
	Key  wire.Key
	// Kind is empty if no body has shown it.
	Kind        schema.GroupVersionKind
	Verb        wire.Verb
	Subresource string
	// Manager is the field manager of the write that met the conflict.
	Manager string
	// Base is the version that it was locked on, if any.
	Base string
	// Newest is the object's version at the time, if that was learned.
	Newest string
	// Seen is the last version that the writer had read. It is before Base if an earlier write was merged.
	Seen string

	Outcome Outcome
	// Rule is set if the Outcome is Refused.
	Rule merge.Rule
	// Others are the other writers' field managers, as far as is known.
	Others []string
	// Detail is one line that names writers and fields, and holds no value.
	Detail string
	// Judged is the write with its base, if both are known. It has the values of Secrets.
	Judged *merge.Write
}

// Label sums the conflict up in a word: the rule of a refusal, or else the outcome.
func (c Conflict) Label() string { return cmp.Or(string(c.Rule), string(c.Outcome)) }
