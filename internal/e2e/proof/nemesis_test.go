package proof

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/truce-k8s/truce/trucetest"
)

// nemesis injects faults into the processes' connections.
type nemesis struct {
	random *rand.Rand
	armed  []*trucetest.Fault
	fired  int
}

func (n *nemesis) strike(env *trucetest.Env) {
	events := env.Events("widgets")
	writes := trucetest.Match{Verbs: trucetest.Writes, Resource: "widgets"}
	switch roll := n.random.IntN(20); {
	case roll < 4:
		events.Hold()
	case roll < 6:
		events.Step(1 + n.random.IntN(5))
	case roll < 9:
		events.Release()
	case roll < 12:
		events.Delay(time.Duration(n.random.IntN(4)) * 20 * time.Millisecond)
	case roll < 16:
		n.armed = append(n.armed, env.DropResponse(writes))
	case roll < 17:
		n.armed = append(n.armed, env.DropRequest(writes))
	case roll < 18:
		n.armed = append(n.armed, env.Throttle(writes, 0))
	default:
		n.armed = append(n.armed, env.Fail(trucetest.Match{Verbs: trucetest.Reads | trucetest.Writes, Resource: "widgets"}, http.StatusInternalServerError))
	}
}

func (n *nemesis) calm(envs ...*trucetest.Env) {
	for _, fault := range n.armed {
		fault.Remove()
		n.fired += fault.Fired()
	}
	n.armed = nil
	for _, env := range envs {
		env.Events("widgets").Delay(0)
		env.Events("widgets").Release()
		env.ResetRequests()
	}
}
