// Package diagnose works out why writes conflicted, from logs, audit events and
// what the API server still remembers.
//
// An [Analysis] reads logs and then gives a [Report]. Each finding carries its
// [Certainty]: a cause is certain only where the server's own words or bodies
// prove it, and where the evidence fits several, the cause is [Undecided].
//
// Nothing here writes to a cluster. Strings in the results come from logs and
// clusters, so they are not safe to print; no Secret's value is among them.
package diagnose
