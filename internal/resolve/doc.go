// Package resolve holds every safety rule around one write. It knows neither
// controller-runtime nor HTTP: an [Adapter] sends and reads for it.
//
// [Do] takes a write through these steps:
//
//  1. Before anything is sent, it refuses a write that only Truce's own help would
//     let through: one whose lock an earlier merge renewed, and one that carries old
//     data under a version that the cache does not have yet.
//  2. It sends the write. A patch that replaces a list is sent under the version
//     that its author read, and on a 409 is put onto the newer list.
//  3. On a 409 over the version, it reads the newest one, asks package merge, and
//     sends the result under that version, a bounded number of times.
//
// It never turns a success into an error, and every doubt is a refusal.
package resolve
