package proof

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// nemesis injects faults into the processes' connections. It fails requests with
// the injector beneath trucetest, whose own faults each stay in memory until the
// test ends, and would pass for a leak.
type nemesis struct {
	random *rand.Rand
	armed  []*fault.Armed
	fired  int
}

func (n *nemesis) strike(p *process) {
	events := p.env.Events("widgets")
	arm := func(effect fault.Effect, reads bool) {
		n.armed = append(n.armed, p.faults.Add(fault.Rule{Effect: effect, Match: func(t wire.Target) bool {
			return t.Resource.Resource == "widgets" && (t.Verb.IsWrite() || reads && t.Verb != wire.Watch)
		}}))
	}
	switch roll := n.random.IntN(20); {
	case roll < 4:
		events.Hold()
	case roll < 6:
		events.Step(1 + n.random.IntN(5))
	case roll < 9:
		events.Release()
	case roll < 12:
		events.Lag(time.Duration(n.random.IntN(4)) * 20 * time.Millisecond)
	case roll < 16:
		arm(fault.DropResponse(), false)
	case roll < 17:
		arm(fault.DropRequest(), false)
	case roll < 18:
		arm(fault.Throttle(0), false)
	default:
		arm(fault.Fail(http.StatusInternalServerError), true)
	}
}

func (n *nemesis) calm(processes []*process) {
	for _, armed := range n.armed {
		armed.Remove()
		n.fired += armed.Fired()
	}
	n.armed = nil
	for _, p := range processes {
		p.env.Events("widgets").Lag(0)
		p.env.Events("widgets").Release()
		p.env.ResetRequests()
		p.faults.ResetLog()
	}
}
