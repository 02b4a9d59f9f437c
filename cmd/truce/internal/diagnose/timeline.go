package diagnose

import (
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
)

// logDelay is how long after the server's refusal a program is taken to log it.
const logDelay = 100 * time.Millisecond

// current returns the steps whose result may have been the newest version when
// a conflict was logged: several, as history's times have whole seconds and some
// steps have none. Whichever it was, the failed write had not seen it. Without a
// time, every step may have been.
func (p *past) current(at logscan.Stamp) []int {
	from := at.Time.Add(-logDelay).Truncate(time.Second)
	var steps []int
	for i, step := range p.Steps {
		if !at.Time.IsZero() && step.Time.After(at.Time) {
			break
		}
		if !at.Time.IsZero() && !step.Time.IsZero() && step.Time.Before(from) {
			steps = steps[:0] // it had replaced all earlier versions by then
		}
		steps = append(steps, i)
	}
	return steps
}

// around returns the last of the given steps and the two after, or the object's
// last steps if none is given.
func (p *past) around(steps []int) []Write {
	const shown = 6
	end := len(p.Steps)
	start := end - shown/2
	if len(steps) > 0 {
		end = min(end, steps[len(steps)-1]+3)
		start = max(steps[0], end-shown)
	}
	var writes []Write
	for _, step := range p.Steps[max(start, 0):end] {
		writes = append(writes, describe(step))
	}
	return writes
}

func describe(step history.Step) Write {
	w := Write{Event: step.Event, Subresource: step.Subresource, Time: step.Time, Version: step.Version, Fields: fieldsOf(step.Changes)}
	if !step.Inferred {
		w.Manager = step.Manager
	}
	return w
}
