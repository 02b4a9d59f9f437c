// Package resolve holds every safety rule around one write. It knows neither
// controller-runtime nor HTTP: an [Adapter] sends and reads for it.
//
// [Do] takes a write through these steps:
//
//  1. Before anything is sent, it refuses a write that only Truce's own help would
//     let through: one whose lock an earlier merge renewed, and one that carries old
//     data under a version that the cache does not have yet.
//  2. It sends the write. A patch that replaces a list goes under the version that it
//     was made from, and a delete under the UID that was read.
//  3. On a 409, it reads the newest version. A guarded patch is sent again if it erases
//     nothing, with other writers' items of a shared list put back. An update is
//     refused, unless its kind is to be merged and package merge agrees.
//
// A write that has no lock of its own gets a conflict only if its adapter promises a
// rerun. Otherwise, and wherever the facts cannot be had, it is sent as it is.
package resolve
