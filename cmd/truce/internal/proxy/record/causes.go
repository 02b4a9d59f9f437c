package record

import (
	"cmp"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/transport"
)

// A cause is what the conflicts or losses with one label have in common, in words
// that fit a program in any language.
type cause struct{ Meaning, Cure string }

const (
	readAgain = "Read the object again and redo the change."
	lockList  = "Send the resourceVersion with the patch and retry on a conflict, or use server-side apply. For kopf, upgrade."
)

var causes = map[string]cause{
	string(merge.OwnWrite):      {Cure: "Go on with the object that the last write returned, instead of an earlier copy."},
	string(merge.ObserveOnly):   {Cure: "Add --merge, or patch only the fields that you change."},
	string(merge.SameField):     {Cure: readAgain + " If it keeps happening, decide which writer owns the field."},
	string(merge.StatusChanged): {Cure: readAgain + " If it keeps happening, give each writer its own condition."},
	string(merge.WritesLabels):  {Cure: "Unless the write is meant as a lock, patch the labels or annotations with no resourceVersion."},
	string(merge.Precondition):  {Cure: "None, if the program reads again and retries: it asked for this lock."},
	string(merge.OwnManager):    {Cure: "If the other writer only uses the same client library, add --field-manager. Otherwise look for a second replica."},
	string(merge.Deleted):       {Cure: "Treat the object as not found. To clean up first, add a finalizer."},
	string(merge.Deleting):      {Cure: "Read the object again, and clean up if it has a deletionTimestamp."},
	string(merge.Recreated):     {Cure: "Start again from a fresh read, and key any state that you keep by UID."},
	string(merge.Unreadable):    {Cure: "Allow get or list on the resource, so that the conflict can be explained."},

	string(transport.Merged):        {"another writer changed other fields first, and both writes were stored", "None."},
	string(proxy.AlreadyExists):     {"a create found the name taken", "Read the object and carry on, or use server-side apply."},
	string(proxy.FieldOwnership):    {"an apply set fields that another manager owns", "Leave the fields out, or force the apply. A retry does not help."},
	string(transport.OtherConflict): {"the conflict was not about the version, or a merged write failed", "See the server's message in the program's log."},

	lossLabel(proxy.Prevented): {"a patch replaced a list from an old copy, and the other writer's items were put back", lockList},
	lossLabel(proxy.Lost):      {"a patch erased items that the program had never been given", lockList},
	lossLabel(proxy.Suspected): {"a patch undid another writer's change to a list, from an old copy or on purpose", lockList},
}

func causeOf(label string) cause {
	c := causes[label]
	return cause{cmp.Or(c.Meaning, merge.Rule(label).Explanation()), cmp.Or(c.Cure, readAgain)}
}

func lossLabel(outcome proxy.LossOutcome) string {
	return map[proxy.LossOutcome]string{proxy.Prevented: "loss-prevented", proxy.Lost: "lost-update", proxy.Suspected: "possible-loss"}[outcome]
}

// DescribeLoss says in one line what happened to whose items.
func DescribeLoss(l proxy.Loss) string {
	return map[proxy.LossOutcome]string{
		proxy.Prevented: "kept what the patch would have erased",
		proxy.Lost:      "the patch erased what the program had not seen",
		proxy.Suspected: "the patch undid another's change, perhaps from an old copy",
	}[l.Outcome] + l.Theirs.Sides()
}
