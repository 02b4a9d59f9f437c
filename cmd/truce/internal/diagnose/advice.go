package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// Advice is what to make of a cause.
type Advice struct {
	Summary      string `json:"summary"`
	Fix          string `json:"fix"`
	FixWithTruce string `json:"fixWithTruce"`
}

// A cure is the advice on a cause, before it is fitted to the writer.
type cure struct {
	summary string
	// fix is for a program in any language, and inGo names the calls for it.
	fix, inGo string
	// library and proxy say what Truce changes for a Go program and for any other.
	library, proxy string
}

const (
	retry     = "Read the object again and redo the change."
	retryInGo = "In Go, use retry.RetryOnConflict, or requeue."
	// listWarning goes with every mention of a patch.
	listWarning = " A merge patch replaces whole lists, so keep the resourceVersion in one that changes conditions, finalizers or any other list."
	patchInGo   = "In Go, that is Patch with client.MergeFrom, and for lists client.MergeFromWithOptimisticLock."

	same        = "The same."
	requeued    = "truce.Reconciler requeues it without an error in the log."
	proxyNames  = "`truce run -- COMMAND` names the other writer and its fields in each conflict. With --merge it stores the writes that do not meet."
	proxyHolds  = "`truce run -- COMMAND` holds each write's response until the program's watches have its event, so that its cache keeps up."
	proxyRefuse = "`truce run -- COMMAND` names the other writer and its fields. It does not merge this write either."
)

var cures = map[Cause]cure{
	OwnCache: {
		summary: "The program raced its own cache: it acted on a copy from before its own last write.",
		fix:     "Keep using the object that the write returned instead of reading it again, or read from the API server. A sleep only makes this rarer.",
		library: "truce.NewManager ends this: its reads show the process's own writes.",
		proxy:   proxyHolds,
	},
	Sibling: {
		summary: "Two controllers of one process write this object.",
		fix:     "Let one controller own the object, or give each its own fields by server-side apply under its own field manager.",
		library: "truce.NewManager shows each the other's writes, and merges different conditions.",
		proxy:   proxyNames,
	},
	OtherFields: {
		summary: "Another writer changed other fields first. The two writes would merge.",
		fix:     "Send only your change, as a patch or by server-side apply." + listWarning,
		inGo:    patchInGo,
		library: "truce.NewManager merges this write, with no change to the reconciler.",
		proxy:   "`truce run --merge -- COMMAND` merges this write, with no change to the program.",
	},
	Overtaken: {
		summary: "Another writer changed other fields first, and the write may have rested on them. The two would not merge.",
		fix:     retry + " Do not drop the error without a retry: a filter may hide the event that would bring one.",
		inGo:    retryInGo,
		library: "Truce refuses this merge too. " + requeued,
		proxy:   proxyRefuse,
	},
	SameField: {
		summary: "Both writes changed the same field. The conflict saved one from undoing the other.",
		fix:     retry + " If it keeps happening, decide which writer owns the field.",
		inGo:    retryInGo,
		library: "truce.Mutate redoes the change on the newest version, and " + requeued,
		proxy:   proxyRefuse,
	},
	OtherWriter: {
		summary: "Another writer changed the object between the read and the write.",
		fix:     retry + " If the two change different fields, send only yours, as a patch." + listWarning,
		inGo:    patchInGo,
		library: "truce.NewManager merges the writes where they do not meet, and otherwise names the field and the writer.",
		proxy:   proxyNames,
	},
	Undecided: {
		summary: "The write was based on a version that was no longer the newest.",
		fix:     retry + " Now and then this is harmless. If it is frequent, `truce history --watch` shows who else writes.",
		inGo:    retryInGo,
		library: "truce.NewManager ends races with your own cache, merges writes that do not meet, and names the writer in the rest.",
		proxy:   proxyNames,
	},
	Quota: {
		summary: "A create lost a race for a quota: the server gave up updating its usage while other creates did the same. It does not mean that the quota is exceeded.",
		fix:     "Try the create again with backoff, and make fewer at once under this quota. Reading your own object again does not help.",
		library: requeued + " There is nothing to merge.",
	},
	Deleted: {
		summary: "The object was deleted between the read and the write.",
		fix:     "Treat it as not found, and stop. If you must clean up first, add a finalizer.",
		library: "The same: Truce never writes to an object that is gone.",
	},
	Recreated: {
		summary: "The object was deleted and another was created under its name.",
		fix:     "Start again from a fresh read, and drop what you knew of the old one. Key any state that you keep by UID.",
		library: "The same: Truce never carries a write over to a recreated object.",
	},
	FieldOwnership: {
		summary: "A server-side apply set fields that another manager owns to other values. Retrying will not help.",
		library: "truce.Apply sends only what you set, and can take or leave fields by manager or by path.",
	},
	AlreadyExists: {
		summary: "A create found the name taken.",
		fix:     "If the object is yours, read it and carry on, or use server-side apply, which creates or updates. If it is not, choose another name.",
		library: "truce.NewManager shows your own creates at once, so a lagging cache does not lead to a second one.",
		proxy:   proxyHolds,
	},
	Deleting: {
		summary: "A create found the name taken by an object that is still being deleted.",
		fix:     "Wait for the deletion and try again. If it never ends, see which finalizer holds it.",
	},
	GeneratedName: {
		summary: "The server could not find a free name for generateName.",
		fix:     "Try again. If it recurs, delete old objects with this prefix or vary the prefix.",
	},
	Binding: {
		summary: "A Pod could not be bound: it already has a node, or is being deleted or gated.",
		fix:     "Drop the Pod from the scheduler's queue, and check that only one scheduler handles it.",
	},
	Allocator: {
		summary: "API servers raced for their shared allocator of Service addresses and ports.",
		fix:     "Try again.",
	},
}

// These are for causes that come about in more than one way.
var (
	unexplained = cure{
		summary: "The server answered 409, and the log does not say why.",
		fix: "Log the response's body, which names the object and the reason: getResponseBody() in Java, body in Python and JavaScript, " +
			"Response.Content in .NET. From a create it usually means that the name is taken, and from an update that the copy was stale.",
		proxy: "`truce run -- COMMAND` prints each conflict with its reason.",
	}
	unknownReason = cure{
		summary: "The server answered 409, with a reason that is missing, cut off or none of the usual ones.",
		fix:     "Read what follows the object's name in the whole message, or log the response's body.",
	}
	deletionBegan = cure{
		summary: "The object's deletion began between the read and the write.",
		fix:     "Read the object again, and clean up if it has a deletionTimestamp.",
		library: "Truce refuses this merge. " + requeued,
	}
	terminating = cure{
		summary: "The namespace is already being deleted, and still has content.",
		fix:     "Wait. If it never ends, the namespace's status.conditions name the objects, finalizers or unavailable APIs that hold it.",
	}
)

func (g *Group) cure() cure {
	switch {
	case g.Cause == Undecided && g.Type == logscan.Other && g.hasMessage:
		return unknownReason
	case g.Cause == Undecided && g.Type == logscan.Other:
		return unexplained
	case g.Cause == Undecided && g.Type == logscan.UIDPrecondition:
		return cures[Deleted]
	case g.Cause == Deleting && g.Type == logscan.Other:
		return terminating
	case g.Cause == Deleting && g.Type != logscan.AlreadyExists:
		return deletionBegan
	}
	return cures[g.Cause]
}

// advise fits the cure to who wrote.
func (g *Group) advise() {
	c := g.cure()
	if g.Cause == FieldOwnership {
		c.fix, c.inGo = ownershipFix(g.Owners, g.Writer)
	}
	g.Advice = Advice{c.summary, c.fix, same}
	isRace := g.Type == logscan.StaleVersion || g.Type == logscan.UIDPrecondition
	switch w := g.Writer; {
	case g.Type == logscan.StaleVersion && g.Object.Resource == "leases.coordination.k8s.io":
		g.Fix = "None, if it is rare: conflicts on a Lease are how candidates for leader learn that they lost, and how a holder learns that a timed-out renewal landed. If leadership is lost often, look at the API server's latency."
		g.FixWithTruce = "The same: a Lease's conflicts are never merged."
	case w == Kubernetes && isRace:
		g.Fix = "None: this is harmless. One of Kubernetes' own controllers lost a race, and tries again by itself. Only if the object never settles, look with `truce history --watch` for something that keeps changing it."
	case w.isTool() || w == Kubernetes:
		g.Fix = cmp.Or(g.toolFix(), c.fix)
	case w == Ansible || w == OtherLanguage:
		g.FixWithTruce = cmp.Or(c.proxy, same)
	default:
		g.Fix, g.FixWithTruce = strings.TrimSpace(c.fix+" "+c.inGo), cmp.Or(c.library, same)
		if w != Go && c.proxy != "" {
			g.FixWithTruce = strings.TrimPrefix(g.FixWithTruce+" For a program in another language, "+c.proxy, same+" ")
		}
	}
	if g.Rule != "" {
		g.FixWithTruce = g.alreadyWithTruce()
	}
	if g.Evidence == nil {
		g.Evidence = []string{}
	}
}

// alreadyWithTruce is for a conflict that Truce itself refused to merge.
func (g *Group) alreadyWithTruce() string {
	const inUse = "Truce is in use already"
	switch {
	case g.Cause == OtherFields:
		return inUse + ", and only observes. Turn merging on (--merge for `truce run`), and it stores this write."
	case g.Writer != Go:
		return inUse + ", and leaves this conflict for the program to retry."
	}
	return inUse + ". Wrap the reconciler in truce.Reconciler, which requeues this without an error unless it keeps recurring. For a write that must land, use truce.Mutate."
}

// toolFix is for someone who has a manifest and a command, and no code. It is
// empty where the advice to a program serves them too.
func (g *Group) toolFix() string {
	const exported = "Remove metadata.resourceVersion from the manifest, and with it uid, creationTimestamp, managedFields and status, which an export with `kubectl get -o yaml` also has. Then run the command again."
	switch {
	case g.Cause == Quota:
		return "Run it again, and create fewer objects at once under this quota."
	case g.Cause == AlreadyExists && g.Writer == Kubectl:
		return "If the object is yours, use `kubectl apply`, which creates or updates. If it is not, choose another name."
	case g.Cause == AlreadyExists && g.Writer != Kubernetes:
		return "If the object is yours, import it into the tool or delete it, and run again. If it is not, choose another name."
	case g.Type == logscan.UIDPrecondition:
		return "Run it again. If the manifest was exported from a cluster, first remove its metadata.uid and metadata.resourceVersion."
	case g.Type != logscan.StaleVersion:
		return ""
	case g.pinned:
		return exported
	}
	return "Run it again. If it fails every time, the manifest or chart has a metadata.resourceVersion, as an exported one does: remove that."
}

// howToForce says how each writer takes fields over.
var howToForce = map[Writer]string{
	Kubectl:       "--force-conflicts",
	Helm:          "--force-conflicts",
	Terraform:     "force_conflicts = true",
	Pulumi:        "the annotation pulumi.com/patchForce",
	Ansible:       "force_conflicts under server_side_apply",
	OtherLanguage: "force=true on the request",
	Go:            "client.ForceOwnership",
}

func ownershipFix(owners []logscan.Owner, w Writer) (fix, inGo string) {
	if i := slices.IndexFunc(owners, isAutoscaler); i >= 0 {
		return fmt.Sprintf("Leave the number of replicas out of what you apply: %q is an autoscaler, or sets it for one. "+
			"Do not force while it is in there, as each apply would undo the scaling.", owners[i].Manager), ""
	}
	fix = "Leave the fields out of what you apply, or if they are meant to be yours, take them with " + cmp.Or(howToForce[w], "the force option (--force-conflicts)") +
		". Do not take a field from an autoscaler or a running controller, which would set it back."
	if len(owners) == 0 {
		fix = "The rest of the message names the fields and their owner, as does `truce history KIND/NAME --owners`. " + fix
	}
	return fix, "In Go, fields that you never set come from a struct's zero values: send an apply configuration instead."
}

// isAutoscaler reports whether o scales the object by itself. kube-controller-manager
// runs the HorizontalPodAutoscaler, while `kubectl scale` is a person.
func isAutoscaler(o logscan.Owner) bool {
	name := strings.ToLower(o.Manager)
	named := strings.Contains(name, "autoscal") || strings.HasPrefix(name, "keda") || strings.HasPrefix(name, "vpa")
	scales := o.Subresource == "scale" && !isTool(o.Manager)
	replicas := slices.Contains(o.Fields, ".spec.replicas")
	return scales || replicas && (named || name == "kube-controller-manager" || name == "k3s")
}
