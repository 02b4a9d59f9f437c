package trucetest

import "github.com/truce-k8s/truce/internal/fault"

// Requests describes the requests that m selects, of those made through
// [Env.Config] since the last [Env.ResetRequests]. Each is a line such as
// "update widgets/status w: 409" or "create configmaps: 201".
func (e *Env) Requests(m Match) []string {
	e.t.Helper()
	e.check(m.validate())
	log := e.faults.Log()
	if log.Total > len(log.Requests) {
		e.t.Fatalf("trucetest: %d requests were made and only %d are kept: call ResetRequests more often", log.Total, fault.LogSize)
	}
	var lines []string
	for _, r := range log.Requests {
		if m.selects(r.Target) {
			lines = append(lines, r.String())
		}
	}
	return lines
}

// Count returns the number of [Env.Requests].
func (e *Env) Count(m Match) int {
	e.t.Helper()
	return len(e.Requests(m))
}

// ResetRequests forgets the requests made so far.
func (e *Env) ResetRequests() { e.faults.ResetLog() }
