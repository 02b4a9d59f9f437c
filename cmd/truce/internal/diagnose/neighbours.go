package diagnose

import (
	"slices"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// maxControllers bounds the controllers that are remembered, of all processes.
const maxControllers = 1000

// process stands for one running program: a log, or one pod's lines in it.
type process struct{ file, source string }

// roster knows which controllers run in one process.
type roster struct {
	members []member
}

type member struct {
	process
	logscan.Controller
}

func (r *roster) meet(p process, c logscan.Controller) {
	if m := (member{p, c}); len(r.members) < maxControllers && !slices.Contains(r.members, m) {
		r.members = append(r.members, m)
	}
}

// beside returns the other controllers of each process that has the named one, so
// that a log which is split over several files still counts as one.
func (r *roster) beside(name string) []logscan.Controller {
	shared := map[process]bool{}
	for _, m := range r.members {
		if m.Name == name {
			shared[m.process] = true
		}
	}
	var others []logscan.Controller
	for _, m := range r.members {
		if shared[m.process] && m.Name != name {
			others = append(others, m.Controller)
		}
	}
	return others
}

// neighbours is what the logs show of the controllers beside the one that failed.
type neighbours struct {
	self logscan.Controller
	// all holds the other controllers of its process.
	all []logscan.Controller
	// alsoFailed names one of them that conflicted on the same object, if any did.
	alsoFailed string
}

func (r *roster) neighboursOf(b *bucket, sameObject []*bucket) neighbours {
	n := neighbours{self: b.controller}
	if b.Cause != Undecided && b.Cause != AlreadyExists || b.controller.Name == "" {
		return n
	}
	if n.all = r.beside(b.controller.Name); len(n.all) == 0 {
		return n
	}
	for _, other := range sameObject {
		if other.Type == b.Type && other.process == b.process && other.controller.Kind != "" && slices.Contains(n.all, other.controller) {
			n.alsoFailed = other.controller.Name
			break
		}
	}
	return n
}

// withinProcess decides between a stale cache and a sibling, for a winner that
// has the failed write's own name. kind is the object's, if known.
func (n neighbours) withinProcess(winner *Write, kind string) Finding {
	const won = "The write that won has the program's own field manager, %q"
	if n.alsoFailed != "" {
		return found(Sibling, Likely, won+", and controller %q also conflicted on this object.", winner.Manager, n.alsoFailed)
	}
	if i := slices.IndexFunc(n.all, func(c logscan.Controller) bool { return kind != "" && c.Kind == kind }); i >= 0 {
		if n.self.Kind != "" && n.self.Kind != kind {
			return found(Sibling, Likely, won+", and controller %q reconciles this kind.", winner.Manager, n.all[i].Name)
		}
		return undecided(won+". Controller %q reconciles this kind too, and nothing shows which of them wrote.", winner.Manager, n.all[i].Name).between(OwnCache, Sibling)
	}
	return found(OwnCache, Likely, won+". A sibling controller or second replica would look the same, but the log points to none.", winner.Manager)
}
