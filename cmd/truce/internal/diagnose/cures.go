package diagnose

import "github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"

// A cure is the advice on a cause, before it is fitted to the writer.
type cure struct {
	summary string
	// fix is for a program in any language, and inGo names the calls for it.
	fix, inGo string
	// library and proxy say what Truce changes for a Go program and for any other.
	library, proxy string
	// check says how `truce check` brings the race about, if it can.
	check string
}

const (
	retry     = "Read the object again and redo the change."
	retryInGo = "In Go, use retry.RetryOnConflict, or requeue."
	// listWarning goes with every mention of a patch.
	listWarning = " A merge patch replaces whole lists, so keep the resourceVersion in one that changes conditions, finalizers or any other list."
	patchInGo   = "In Go, that is Patch with client.MergeFrom, and for lists client.MergeFromWithOptimisticLock."

	same       = "The same."
	reruns     = "With truce.NewManager and truce.Reconciler, the reconcile runs again on a fresh read, with no error in the log."
	mergeFor   = "If no write of this kind depends on fields that others change, truce.MergeFor(kind) stores it without a rerun."
	proxyNames = "`truce run -- COMMAND` names the other writer and its fields in each conflict."
	proxyHolds = "`truce run -- COMMAND` holds each write's response until the program's watches have its event, so that its cache keeps up."

	checkLag      = "delays the program's watches"
	checkRival    = "has another writer change the object just before each write"
	checkEarly    = "edits or deletes the object in the middle of a reconcile"
	checkRecreate = "deletes and recreates the object while the program's cache lags"
)

var cures = map[Cause]cure{
	OwnCache: {
		summary: "The program raced its own cache: it acted on a copy from before its own last write.",
		fix:     "Keep using the object that the write returned instead of reading it again, or read from the API server. A sleep only makes this rarer.",
		library: "truce.NewManager ends this: its reads show the process's own writes.",
		proxy:   proxyHolds,
		check:   checkLag,
	},
	Sibling: {
		summary: "Two controllers of one process write this object.",
		fix:     "Let one controller own the object, or give each its own fields by server-side apply under its own field manager.",
		library: "truce.NewManager shows each the other's writes. If both still write at once, truce.Reconciler runs the loser again, with no error in the log.",
		proxy:   proxyNames,
		check:   checkLag,
	},
	OtherFields: {
		summary: "Another writer changed other fields first. The two writes could be merged.",
		fix:     "Send only your change, as a patch or by server-side apply." + listWarning,
		inGo:    patchInGo,
		library: reruns + " " + mergeFor,
		proxy:   proxyNames + " If no write depends on fields that others change, --merge stores this one.",
		check:   checkRival,
	},
	Overtaken: {
		summary: "Another writer changed other fields first, and the write may have depended on them.",
		fix:     retry + " Do not drop the error without a retry: a filter may hide the event that would bring one.",
		inGo:    retryInGo,
		library: reruns,
		proxy:   proxyNames,
		check:   checkEarly,
	},
	SameField: {
		summary: "Both writes changed the same field. The conflict saved one from undoing the other.",
		fix:     retry + " If it keeps happening, decide which writer owns the field.",
		inGo:    retryInGo,
		library: reruns + " truce.Mutate redoes only the change, on the newest version.",
		proxy:   proxyNames,
	},
	OtherWriter: {
		summary: "Another writer changed the object between the read and the write.",
		fix:     retry + " If the two change different fields, send only yours, as a patch." + listWarning,
		inGo:    patchInGo,
		library: reruns,
		proxy:   proxyNames,
		check:   checkRival,
	},
	Undecided: {
		summary: "The write was based on a version that was no longer the newest.",
		fix:     retry + " Now and then this is harmless. If it is frequent, `truce history --watch` shows who else writes.",
		inGo:    retryInGo,
		library: "truce.NewManager ends races with your own cache. After a race with another writer, truce.Reconciler runs the reconcile again, with no error in the log.",
		proxy:   proxyNames,
		check:   checkLag + " and adds another writer",
	},
	Quota: {
		summary: "A create lost a race for a quota: the server gave up updating its usage while other creates did the same. It does not mean that the quota is exceeded.",
		fix:     "Try the create again with backoff, and make fewer at once under this quota. Reading your own object again does not help.",
		library: "truce.Reconciler runs the reconcile again, with no error in the log.",
	},
	Deleted: {
		summary: "The object was deleted between the read and the write.",
		fix:     "Treat it as not found, and stop. If you must clean up first, add a finalizer.",
		library: reruns,
		check:   checkEarly,
	},
	Recreated: {
		summary: "The object was deleted and another was created under its name.",
		fix:     "Start again from a fresh read, and drop what you knew of the old one. Key any state that you keep by UID.",
		library: reruns,
		check:   checkRecreate,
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
		check:   checkLag + " and restarts it after each create",
	},
	Deleting: {
		summary: "The object's deletion began between the read and the write.",
		fix:     "Read the object again, and clean up if it has a deletionTimestamp.",
		library: reruns,
		check:   checkEarly,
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

// A wording is a message of the server's that needs other advice than the rest of its cause.
type wording struct {
	kind    logscan.Type
	variant logscan.Variant
}

const namespaceHeld = "If it never ends, the namespace's status.conditions name the objects, finalizers or unavailable APIs that hold it."

var curesByWording = map[wording]cure{
	{logscan.AlreadyExists, logscan.Deleting}: {
		summary: "A create found the name taken by an object that is still being deleted.",
		fix:     "Wait for the deletion and try again. If it never ends, see which finalizer holds it.",
	},
	{logscan.Other, logscan.Deleting}: {
		summary: "The namespace is already being deleted, and still has content.",
		fix:     "Wait. " + namespaceHeld,
	},
	{logscan.Other, logscan.NamespaceDeleting}: {
		summary: "A create came after the deletion of its namespace had begun.",
		fix:     "Stop creating there, and let the deletion end. Cleanup must not depend on a create, such as of a Job, or its finalizer holds the namespace for ever. " + namespaceHeld,
		inGo:    "In Go, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) tells this error from a missing permission.",
		library: reruns,
	},
	{logscan.Other, logscan.DefinitionDeleting}: {
		summary: "A create came after the deletion of its kind's CustomResourceDefinition had begun.",
		fix:     "Wait for the deletion, and install the definition again. If it never ends, objects of that kind still have finalizers.",
	},
	{logscan.Other, logscan.LateFinalizer}: {
		summary: "The write would have added a finalizer after the object's deletion had begun.",
		fix: "Add a finalizer only while deletionTimestamp is unset, and store it before you create what it is to clean up. " +
			"A list of finalizers from an old read can also bring back one that was just removed, so send the resourceVersion with it.",
		library: reruns,
		check:   checkEarly,
	},
	{logscan.Other, logscan.Recreated}: {
		summary: "A patch or apply had the UID of an earlier object of this name.",
		fix:     cures[Recreated].fix,
		check:   checkRecreate,
	},
	{logscan.Other, logscan.Condition}: {
		summary: "A client's helper found that another writer had changed the same condition since the read.",
		fix:     retry + " If the condition is yours alone, the other write was your own, and the cache had not shown it yet.",
		inGo:    "In Go, declare such a condition with WithOwnedConditions.",
		library: "If the other write was your own, truce.NewManager ends this: its reads show the process's own writes.",
		check:   checkLag,
	},
}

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
	existsForLong = cure{
		summary: "A create keeps finding the name taken, for longer than a cache lags. Retrying will not help.",
		fix: "Either the program creates without reading first, or its read cannot see the object. Check that the read has the same namespace and name, " +
			"and that the object matches the label selector and namespaces of the cache. If the object is another's, choose another name.",
		inGo:    "In Go, look at the manager's cache.Options, or read with GetAPIReader.",
		library: "The error stays, as a fresher cache still lacks what its selector leaves out. Truce's outside-cache report names the read that missed the object.",
		check:   "restarts the program after each create",
	}
)

func (g *Group) cure() cure {
	if c, ok := curesByWording[wording{g.Type, g.variant}]; ok {
		return c
	}
	switch {
	case g.Cause == Undecided && g.Type == logscan.Other && g.has(serverMessage):
		return unknownReason
	case g.Cause == Undecided && g.Type == logscan.Other:
		return unexplained
	case g.Cause == Undecided && g.Type == logscan.UIDPrecondition:
		return cures[Deleted]
	case g.Cause == AlreadyExists && g.has(lasting):
		return existsForLong
	}
	return cures[g.Cause]
}
