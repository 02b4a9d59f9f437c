// Package truce ends write conflicts and lost updates in controller-runtime operators.
//
// Change two lines, and leave your reconcilers as they are:
//
//	mgr, err := truce.NewManager(cfg, ctrl.Options{Scheme: scheme})
//	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Complete(truce.Reconciler(r))
//
// Truce does not guess why you wrote something. It makes reads fresher, refuses a write
// that would undo what you never saw and runs the reconcile again, and reports.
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
// A merge patch replaces a list whole. Truce keeps the finalizers, owners, conditions
// and Node taints that someone added after you read the object. If they changed the same
// item, or any other list of the patch, a [Reconciler] gets a [ConflictError] and runs again.
//
// Inside a Reconciler, a delete spares a new object of the same name, and an update that
// copies old data into a newer version is noticed. Where Truce sees a loss that it cannot
// prevent, it logs a report with the file and line of the call.
//
// An update that lost a race is a conflict. [MergeFor] merges it instead, for a kind.
//
// A new leader reads nothing from before its election. [Confirm] and
// [ConfirmBeforeActing] ask the server before an act that cannot be undone.
//
// # Less work
//
// [SkipUnchanged] sends no write that is known to change nothing. An [EchoFilter]
// drops the events of a controller's own writes.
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
//   - Outside a Reconciler, and on the third try inside one, a patch still overwrites
//     a list that both sides changed. Use [Mutate] for a value that must land.
//   - Reads do not show other processes' writes any sooner, nor those of clients
//     that are not built on the manager's or a [Tracker]'s config.
//   - A List is not a snapshot: it can hold a write of this process and lack an
//     earlier one of another. See [WaitForCache].
//   - A former leader's request that is already on its way still arrives.
package truce
