// Package logscan finds the Kubernetes API server's messages about lost races in logs of any
// shape, in one pass and in bounded memory.
//
// It knows the server's wordings and the layers that get put around them, not
// loggers. Input passes through these steps, a file each:
//
//	decode    compression and character encoding
//	frame     units: lines, CSV rows, elements of a JSON export
//	anchor    a cheap test that lets nearly every unit go by unread
//	peel      prefixes and envelopes, leaving a line of one stream
//	assemble  lines into records, split where boundary says
//	flatten   quoting of any depth
//	wording   the server's messages
//	clues     what the record says around them
//	subject   which object each is about, by the names that mention finds
//
// A message repeated within one record is one conflict. Different messages in
// one record are a conflict each. Text in the results is as the log had it, so
// it is not safe to print.
package logscan
