// Package differentialtest holds Truce to its rule, with stock controller-runtime as the judge.
//
// It generates small programs that read and write one object, and runs each on stock and on a
// [Subject], against a real server:
//
//   - With no other writer, the stored object, the caller's objects and the errors equal those of
//     stock with a cache that has caught up, whether or not the subject's watches lag.
//   - With a rival, the end state is stock's own, or that of the two run one after the other.
//     In a shared list, each item is judged so by itself.
//   - Outside a reconcile no error appears that stock would not give. Inside, a rerun ends it.
//   - Where the subject promises to guard every write of the program, stock's own end state is not enough.
package differentialtest
