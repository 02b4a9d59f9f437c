package trucetest

import (
	"fmt"
	"strings"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// Verbs is a set of kinds of request, as in Update|Patch.
type Verbs uint

// The verbs. An apply is a Patch. Delete includes the delete of a collection.
const (
	Get Verbs = 1 << iota
	List
	Watch
	Create
	Update
	Patch
	Delete

	Reads  = Get | List
	Writes = Create | Update | Patch | Delete
)

var verbSets = map[wire.Verb]Verbs{
	wire.Get: Get, wire.List: List, wire.Watch: Watch, wire.Create: Create,
	wire.Update: Update, wire.Patch: Patch, wire.Delete: Delete, wire.DeleteCollection: Delete,
}

// String gives the verbs as in "update|patch".
func (v Verbs) String() string {
	var names []string
	for _, verb := range []wire.Verb{wire.Get, wire.List, wire.Watch, wire.Create, wire.Update, wire.Patch, wire.Delete} {
		if v&verbSets[verb] != 0 {
			names = append(names, string(verb))
		}
	}
	return strings.Join(names, "|")
}

// NoSubresource is the [Match.Subresource] that selects requests for the object itself.
const NoSubresource = "-"

// A Match selects requests made through [Env.Config]. A field left empty
// selects all. Discovery requests are never selected.
type Match struct {
	Verbs Verbs
	// Resource is a plural, alone ("deployments") or with its group ("deployments.apps").
	Resource    string
	Subresource string
	// Name selects no create, as a create's URL has no name.
	Name string

	// Nth and Times say which of the selected requests a hook or fault
	// affects: Times in a row, from the Nth after it was set up. Both default
	// to 1. Counting ignores them.
	Nth, Times int
}

// Forever is the [Match.Times] that lasts until [Fault.Remove].
const Forever = -1

func (m Match) selects(t wire.Target) bool {
	return (m.Verbs == 0 || m.Verbs&verbSets[t.Verb] != 0) &&
		fault.Resource(m.Resource).Matches(t.Resource) &&
		(m.Subresource == "" || m.Subresource == t.Subresource || m.Subresource == NoSubresource && t.Subresource == "") &&
		(m.Name == "" || m.Name == t.Name)
}

// validate catches the mistakes that would quietly select nothing.
func (m Match) validate() error {
	switch {
	case strings.Contains(m.Resource, "/"):
		return fmt.Errorf("resource %q has a slash: name a subresource in Match.Subresource", m.Resource)
	case m.Resource != strings.ToLower(m.Resource):
		return fmt.Errorf("resource %q is not a lower-case plural, such as \"configmaps\"", m.Resource)
	case m.Name != "" && m.Verbs == Create && m.Subresource == "":
		return fmt.Errorf("Match.Name %q can select no create, as a create's URL has no name", m.Name)
	case m.Nth < 0 || m.Times < Forever:
		return fmt.Errorf("Match.Nth (%d) and Match.Times (%d) must not be negative", m.Nth, m.Times)
	}
	return nil
}
