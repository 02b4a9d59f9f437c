// Package truce ends write conflicts in controller-runtime operators.
//
// Two lines adopt it, and reconcilers stay as they are:
//
//	mgr, err := truce.NewManager(cfg, ctrl.Options{Scheme: scheme})
//	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Complete(truce.Reconciler(r))
//
// # Reads show this process's writes
//
// Once a write of the manager's client has returned, each Get and List of that
// client shows it or something newer: through selectors, field indexes, filtered
// and transformed caches, and in typed, unstructured and metadata form. After a
// create, update, patch or apply, the read does not wait and sends no request.
// After a write whose answer does not show what is stored, such as a delete, a
// read that the watch has not yet served sends one LIST.
//
// # An Update is merged only where the two writes do not meet
//
// If Update or Status().Update meets a newer version, Truce compares what the
// caller changed with what others did, and by this table either stores both or
// returns a [ConflictError]:
//
//	ours \ theirs        labels,      finalizers,  conditions  other   spec
//	                     annotations  owners                   status
//	spec                 merge        merge        merge       merge   refuse
//	adds finalizer/owner merge        as a set     merge       merge   refuse
//	conditions           merge        merge        by type     refuse  refuse
//	other status         merge        merge        refuse      refuse  refuse
//	labels, annotations  refuse       refuse       refuse      refuse  refuse
//	removes fin./owner   refuse       refuse       refuse      refuse  refuse
//
// Any doubt is a refusal, which [Reconciler] turns into a quiet requeue. A merge
// does not defeat a later lock: further writes of the same reconcile are judged
// against what the merge brought in. [Strict], [StrictFor], [StrictForAll] and
// [ObserveOnly] merge less, and [Independent] more.
//
// # Mutate is linearizable on one object
//
// [Mutate] is for the write that must land. It runs a function on the newest
// version until the result is stored, and never merges.
//
// # Apply sends only what was meant
//
// [Apply] and [ApplyStatus] are server-side apply for any client.Object, without
// the status, metadata and zero values that a Go type cannot leave out. They send
// nothing if the cache shows that the same intent has been applied. A field that
// another manager owns is never forced unasked: an [OwnershipError] says who owns
// it and how to take it or leave it.
//
// # What may not be assumed
//
//   - Merging is not serializability. A write that rested on a field can pass a
//     concurrent change of it where the table says merge, and two conditions that
//     are meant to exclude each other can both be stored.
//   - Reads do not show other processes' writes any sooner, nor writes made
//     through other clients, nor those from before a restart.
//   - A List is not a snapshot: it can hold a write of this process and lack an
//     earlier one of another. See [WaitForCache].
//   - A former leader's progress is recognised by its field manager's name, which
//     is best effort.
package truce
