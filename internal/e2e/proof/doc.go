// Package proof checks Truce's guarantees on recorded histories: two processes
// and a rival work on a few objects of a real API server, under seeded faults.
// It has only tests. "make soak" runs them at length.
package proof
