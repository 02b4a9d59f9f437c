package diagnose

import "github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"

// Advice is what to make of a cause.
type Advice struct {
	Summary      string `json:"summary"`
	Fix          string `json:"fix"`
	FixWithTruce string `json:"fixWithTruce"`
}

const retryAdvice = "Read the object again and redo the change (retry.RetryOnConflict, or a requeue)."

var advice = map[Cause]Advice{
	OwnCache: {
		"The program raced its own cache: it acted on a copy from before its own last write.",
		"Go on with the object that the write returned instead of reading it again, or read through the API reader. A sleep only makes this rarer.",
		"truce.NewManager ends this: its reads show the process's own writes.",
	},
	Sibling: {
		"Two controllers of one process write this object.",
		"Let one controller own the object, or give each its own fields by server-side apply under its own field manager.",
		"truce.NewManager shows each the other's writes, and merges different conditions.",
	},
	OtherFields: {
		"Another writer changed other fields first. The two writes would merge.",
		"Send only your change, with Patch and client.MergeFrom, or server-side apply. A merge patch replaces whole lists, so keep the lock for conditions and finalizers.",
		"truce.NewManager merges this write, with no change to the reconciler.",
	},
	Overtaken: {
		"Another writer changed other fields first, and the write may have rested on them. The two would not merge.",
		retryAdvice + " Do not return nil without a requeue: a predicate may filter the event that would bring the retry.",
		"Truce refuses this merge too. truce.Reconciler requeues it without an error in the log.",
	},
	SameField: {
		"Both writes changed the same field. The conflict saved one from undoing the other.",
		retryAdvice + " If it keeps happening, decide which writer owns the field.",
		"truce.Mutate redoes the change on the newest version, and truce.Reconciler requeues without an error in the log.",
	},
	OtherWriter: {
		"Another writer changed the object between the read and the write.",
		retryAdvice + " If the two change different fields, send only yours with Patch.",
		"truce.NewManager merges the writes where they do not meet, and otherwise names the field and the writer.",
	},
	Quota: {
		"A create lost a race for a ResourceQuota: the server gave up updating its usage while other creates did the same. It does not mean that the quota is exceeded.",
		"Try the create again with backoff, and make fewer at once in this namespace. Reading your own object again does not help.",
		"truce.Reconciler requeues it without an error in the log. There is nothing to merge.",
	},
	Undecided: {
		"The write was based on a version that was no longer the newest.",
		retryAdvice + " Now and then this is harmless. If it is frequent, `truce history --watch` shows who else writes.",
		"truce.NewManager ends races with your own cache, merges writes that do not meet, and names the writer in the rest.",
	},
	Deleted: {
		"The object was deleted between the read and the write.",
		"Treat it as not found, and stop. If you must clean up first, add a finalizer.",
		"The same: Truce never writes to an object that is gone.",
	},
	Recreated: {
		"The object was deleted and another was created under its name.",
		"Start again from a fresh read, and drop what you knew of the old one. Key any state that you keep by UID.",
		"The same: Truce never carries a write over to a recreated object.",
	},
	FieldOwnership: {
		"A server-side apply set fields that another manager owns to other values. Retrying will not help.",
		"Leave the fields out of what you apply, or take them with --force-conflicts (client.ForceOwnership). If you never set them, suspect a Go struct's zero values, and send an apply configuration instead.",
		"truce.Apply sends only what you set, and can take or leave fields by manager or by path.",
	},
	AlreadyExists: {
		"A create found the name taken.",
		"If the object is yours, read it and carry on, or use server-side apply, which creates or updates. If it is not, choose another name.",
		"truce.NewManager shows your own creates at once, so a lagging cache does not lead to a second one.",
	},
	Deleting: {
		"A create found the name taken by an object that is still being deleted.",
		"Wait for the deletion and try again. If it never ends, see which finalizer holds it.",
		"The same.",
	},
	GeneratedName: {
		"The server could not find a free name for generateName.",
		"Try again. If it recurs, delete old objects with this prefix or vary the prefix.",
		"The same.",
	},
	Binding: {
		"A Pod could not be bound: it already has a node, or is being deleted or gated.",
		"Drop the Pod from the scheduler's queue, and check that only one scheduler handles it.",
		"The same.",
	},
	Allocator: {
		"API servers raced for their shared allocator of Service addresses and ports.",
		"Try again.",
		"The same.",
	},
}

// unexplained is for a 409 whose type is not known either.
var unexplained = Advice{
	"The server answered 409, and the log does not say why.",
	"Log the whole error, or the response's body.",
	"The same.",
}

// deletionBegan is for [Deleting] where the failed write was no create.
var deletionBegan = Advice{
	"The object's deletion began between the read and the write.",
	"Read the object again, and clean up if it has a deletionTimestamp.",
	"Truce refuses this merge. truce.Reconciler requeues it without an error in the log.",
}

func (g *Group) advise() {
	g.Advice = advice[g.Cause]
	switch {
	case g.Cause == Undecided && g.Type == logscan.Other:
		g.Advice = unexplained
	case g.Cause == Undecided && g.Type == logscan.UIDPrecondition:
		g.Advice = advice[Deleted]
	case g.Cause == Deleting && g.Type != logscan.AlreadyExists:
		g.Advice = deletionBegan
	case g.Type == logscan.StaleVersion && g.Object.Resource == "leases.coordination.k8s.io":
		g.Fix = "None, if it is rare: conflicts on a Lease are how candidates for leader learn that they lost, and how a holder learns that a timed-out renewal landed. If leadership is lost often, look at the API server's latency."
		g.FixWithTruce = "The same: a Lease's conflicts are never merged."
	}
	if g.Evidence == nil {
		g.Evidence = []string{}
	}
}
