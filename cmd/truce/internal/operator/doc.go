// Package operator runs the operators that a watches file describes. It holds
// what every sort of watch needs: the file, the flags, leader election, probes,
// metrics, the finalizer, status, and the way from a dependent to its owner.
//
// # Plugging in a runtime
//
// A runtime is a package that exports a [Runtime], which the command passes to
// [Load].
//
//  1. [Load] gives each entry of the file to the runtime whose Marks it has.
//     Runtime.Load reads its own keys with [Key], checks what can be checked with
//     no cluster, and returns a [Handler]. A key that nobody reads is warned of.
//  2. [Run] makes one manager, from truce.NewManager, and a [Controller] for each
//     watch. Handler.Setup is called before the manager starts: it keeps the
//     Controller, adds any runnable of its own, and returns a [Policy].
//  3. The Controller reads the custom resource, and deals with the selector, the
//     pause annotation, the finalizer and the period. It calls Handler.Sync or
//     Handler.Finalize, never twice at once for one resource.
//  4. The handler reports by [Controller.WriteStatus] and [Controller.Warn], marks
//     what it makes by [Controller.AnnotateOwner] or an owner reference, and
//     passes the informers of such objects to [Controller.WatchDependents].
//
// A handler that is also a [Planner] takes part in [MakePlan].
//
// The manager's cache is not filtered or transformed, except by WATCH_NAMESPACE,
// and its client reads unstructured objects from it.
//
// An error that a handler returns is logged as it is, so it must hold no secret.
package operator
