// Package truce ends write conflicts and lost updates in controller-runtime operators.
//
// Change two lines, and leave your reconcilers as they are:
//
//	mgr, err := truce.NewManager(cfg, ctrl.Options{Scheme: scheme})
//	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Complete(truce.Reconciler(r))
//
// # Reads show your own writes
//
// Once a write of the manager's client has returned, each Get and List of that
// client shows it or something newer. After a create, update, patch or apply, the
// read does not wait and sends no request. After a write whose answer does not show
// what is stored, such as a delete, it sends one LIST unless the watch came first.
//
// After a conflict, the next read has the version that won. [Reconciler] runs the
// reconcile again, with no error in the log. A [Tracker] gives the same reads to
// clientsets and listers, with or without a manager.
//
// # A write does not erase what you never saw
//
// A merge patch replaces a list whole. Truce keeps the finalizers, owners,
// conditions and other keyed items that someone added after you read the object.
// Inside a [Reconciler], it also notices an update that copies old data into a
// newer version. Where it sees a loss that it cannot prevent, it logs a report with
// the file and line of the call.
//
// A new leader reads nothing from before its election. [Confirm] and
// [ConfirmBeforeActing] ask the server before an act that cannot be undone.
//
// # Less work
//
// [SkipUnchanged] sends no write that is known to change nothing. An [EchoFilter]
// drops the events of a controller's own writes.
//
// # An Update is merged where the two writes cannot affect each other
//
// If Update or Status().Update meets a newer version, Truce compares your changes
// with those of others. By this table it stores both, or returns a [ConflictError]:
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
// In any doubt it refuses, as it does a change of spec after the object lost
// readiness. Later writes from a merged object are judged against the other write
// too; a copy that is read after the merge is free of that. [DependsOn], [Strict],
// [StrictFor], [StrictForAll] and [ObserveOnly] merge less, and [Independent] more.
//
// # Two more ways to write
//
// [Mutate] is for a write that must be stored, such as a counter. It runs a function
// on the newest version until the result is stored, and is linearizable on one object.
//
// [Apply] and [ApplyStatus] are server-side apply for any client.Object, and send
// only the fields that you set. They force nothing unasked: an [OwnershipError] says
// who owns a field, and how to take it or leave it.
//
// # What you may not assume
//
//   - Merging is not serializability. A write that was based on a field can pass a
//     change of that field where the table says merge, and two conditions that should
//     exclude each other can both be stored.
//   - A patch still overwrites a list item that both sides changed, and a list with no key.
//   - Reads do not show other processes' writes any sooner, nor those of clients
//     that are not built on the manager's or a [Tracker]'s config.
//   - A List is not a snapshot: it can hold a write of this process and lack an
//     earlier one of another. See [WaitForCache].
//   - A former leader's request that is already on its way still arrives. Its writes
//     are recognised by its field manager's name, which is best effort.
package truce
