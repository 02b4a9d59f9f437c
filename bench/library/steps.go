package main

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const watchLag = 20 * time.Millisecond

var stepsWork = work{
	name:       "steps",
	title:      "A status write, then a correct read, at 20 ms of watch lag",
	columns:    []string{"steps/s", "requests a step", "lost updates"},
	contenders: []contender{stock, upstream, uncached, bareWrites, truceUpdate},
	charted:    1,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) { return onOneWidget(ctx, s, c, step) }, nil
	},
	targets: func(t table) []target {
		ours := t.medians[truceUpdate]
		return []target{
			{what: "Steps, over the uncached client's", got: ours[0] / t.medians[uncached][0], limit: 1.3},
			{what: "Steps, over upstream's", got: ours[0] / t.medians[upstream][0], limit: 5},
			{what: "Steps, over writes alone", got: ours[0] / t.medians[bareWrites][0], limit: 0.9},
			{what: "Requests a step", got: ours[1], limit: 1, atMost: true},
		}
	},
}

// step increments over and over. Each write is under the version just read, so
// it succeeds only if that read was correct.
func step(ctx context.Context, p *process, key client.ObjectKey) ([]float64, int64, error) {
	p.faults.Lag("widgets", watchLag)
	next := func() error { return p.write(ctx, key, true, increment) }
	if p.contender == bareWrites {
		w := &widget{}
		if err := p.client.Get(ctx, key, w); err != nil {
			return nil, 0, err
		}
		next = func() error {
			increment(w)
			return p.client.Status().Update(ctx, w)
		}
	}
	var steps int64
	began := time.Now()
	for ; time.Since(began) < runTime; steps++ {
		if err := next(); err != nil {
			return nil, 0, err
		}
	}
	return []float64{float64(steps) / time.Since(began).Seconds(), p.requests() / float64(steps)}, steps, nil
}
