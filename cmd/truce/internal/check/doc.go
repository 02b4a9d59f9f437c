// Package check finds the races of an operator that it can only run and listen to.
//
// A run starts the command behind a proxy on an empty cluster, applies each step of the
// scenario, and deletes the steps' objects at the end. Runs with no fault make the
// reference: what they agree on is expected, and the rest is noise. A plan is one fault at
// one place in the reference. A harm is a way in which a plan's run departs from the
// reference once the fault is lifted, and a finding is a harm that a replay has shown again.
//
// A state that equals the reference's ends a step quickly, and any other is waited on. So a
// slow machine or a timer in the operator costs time, and does not make a finding.
//
//	check.go, learn.go, confirm.go    which runs are made, and what is believed
//	plan.go, faults.go                the faults, and how a run brings each about
//	run.go, settle.go                 one run, and when a step has ended
//	process.go, tap.go, services.go   the command and its requests
//	cluster.go, reset.go, observer.go one control plane and its objects
//	state.go, mask.go, fields.go      objects in a form that compares between runs
//	reference.go, harm.go             the comparison; no I/O
//	finding.go, timeline.go           what the user is told
package check
