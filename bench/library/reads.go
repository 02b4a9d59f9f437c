package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

const (
	truceOutside contender = "Truce, outside a reconcile"
	trucePending contender = "Truce, 1,000 writes pending"

	pendingWrites = 1000
	readTime      = 100 * time.Millisecond
	// readsPerReconcile is how many reads share the cost of one truce.Reconciler call.
	readsPerReconcile = 4
)

var cacheSizes = []int{1000, 10_000}

var readsWork = work{
	name:  "reads",
	title: "Cached reads, in µs",
	columns: []string{
		"Get of 1,000", "List by index, 10 of 1,000", "List of all 1,000",
		"Get of 10,000", "List by index, 10 of 10,000", "List of all 10,000",
	},
	contenders: []contender{stockPlain, trucePlain, truceOutside, trucePending},
	prepare:    prepareReads,
	ratios: func(t table) (ratios []ratio) {
		for _, c := range t.contenders[1:] {
			worst := 0.0
			for i, figure := range t.medians[c] {
				worst = max(worst, figure/t.medians[stockPlain][i])
			}
			ratios = append(ratios, ratio{fmt.Sprintf("%s: the worst ratio to stock", c), worst})
		}
		return ratios
	},
}

// filled is a process whose cache holds size widgets.
type filled struct {
	*process
	keys []client.ObjectKey
}

func prepareReads(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
	caches := map[contender][]filled{}
	for _, size := range cacheSizes {
		namespace, err := s.populate(ctx, size)
		if err != nil {
			return nil, err
		}
		keys := make([]client.ObjectKey, size)
		for i := range keys {
			keys[i] = client.ObjectKeyFromObject(named(namespace, i))
		}
		// The pending writes come first, so that all read objects of the same content.
		for _, c := range []contender{trucePending, stockPlain, trucePlain, truceOutside} {
			p, err := c.start(ctx, s.plane.Config(), namespace, func(p *process) error {
				return p.GetFieldIndexer().IndexField(ctx, &widget{}, "color", func(obj client.Object) []string {
					w, _ := obj.(*widget)
					return []string{w.Spec.Color}
				})
			})
			if err == nil && c == trucePending {
				p.faults.Hold("widgets")
				err = inParallel(pendingWrites, func(i int) error { return p.write(ctx, keys[i*size/pendingWrites], true, increment) })
			}
			if err != nil {
				return nil, err
			}
			caches[c] = append(caches[c], filled{p, keys})
		}
	}
	return func(c contender) ([]float64, error) {
		var figures []float64
		for _, f := range caches[c] {
			for _, read := range []func(context.Context, int) error{f.get, f.listByIndex, f.listAll} {
				figure, err := timeReads(ctx, c, read)
				if err != nil {
					return nil, err
				}
				figures = append(figures, figure)
			}
		}
		return figures, nil
	}, nil
}

func timeReads(ctx context.Context, c contender, read func(context.Context, int) error) (float64, error) {
	done := 0
	var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		for range readsPerReconcile {
			done++
			if err := read(ctx, done); err != nil {
				return reconcile.Result{}, err
			}
		}
		return reconcile.Result{}, nil
	})
	if c == trucePlain || c == trucePending {
		r = truce.Reconciler(r)
	}
	// All the caches share one heap, and one collection of it would outweigh a run.
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	began := time.Now()
	for time.Since(began) < readTime {
		if _, err := r.Reconcile(ctx, reconcile.Request{}); err != nil {
			return 0, err
		}
	}
	return float64(time.Since(began).Microseconds()) / float64(done), nil
}

func (f filled) get(ctx context.Context, i int) error {
	w, at := &widget{}, i%len(f.keys)
	if err := f.client.Get(ctx, f.keys[at], w); err != nil {
		return err
	}
	if written := at%(len(f.keys)/pendingWrites) == 0; written != (w.Status.Count == 1) {
		return fmt.Errorf("%s has the count %d", w.Name, w.Status.Count)
	}
	return nil
}

func (f filled) listByIndex(ctx context.Context, i int) error {
	return f.list(ctx, 10, client.MatchingFields{"color": fmt.Sprint("color-", i%(len(f.keys)/10))})
}

func (f filled) listAll(ctx context.Context, _ int) error { return f.list(ctx, len(f.keys)) }

func (f filled) list(ctx context.Context, want int, opts ...client.ListOption) error {
	var list testapi.WidgetList
	if err := f.client.List(ctx, &list, append(opts, client.InNamespace(f.keys[0].Namespace))...); err != nil {
		return err
	}
	if len(list.Items) != want {
		return fmt.Errorf("listed %d widgets, want %d", len(list.Items), want)
	}
	return nil
}
