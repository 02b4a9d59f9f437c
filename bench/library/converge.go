package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

const (
	convergeObjects = 500
	quietFor        = 500 * time.Millisecond
)

var conditionTypes = []string{"Scheduled", "Provisioned", "Routed"}

var convergeWork = work{
	name:       "converge",
	title:      "500 objects, three controllers and a rival writer, to convergence",
	columns:    []string{"errors logged", "requests", "reconciles", "seconds", lostUpdates},
	contenders: []contender{stockPlain, stock, upstream, uncached, flux, truceUpdate, truceMutate},
	maxRounds:  3,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) { return converge(ctx, s, c) }, nil
	},
	ratios: func(t table) (ratios []ratio) {
		for _, c := range []contender{truceUpdate, truceMutate} {
			ratios = append(ratios,
				ratio{fmt.Sprintf("%s: requests, over the fewest of a peer", c), t.medians[c][1] / slices.Min(t.peers(1, nil))},
				ratio{fmt.Sprintf("%s: reconciles, over the fewest of a peer", c), t.medians[c][2] / slices.Min(t.peers(2, nil))})
		}
		return ratios
	},
}

// tally counts what a process's controllers do.
type tally struct{ reconciles, failures, running atomic.Int64 }

// addController adds one that makes a change of status to every widget.
func (t *tally) addController(p *process, change func(*widget) bool) error {
	var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, p.write(ctx, request.NamespacedName, true, change)
	})
	if p.isTruce() {
		r = truce.Reconciler(r)
	}
	return builder.ControllerManagedBy(p).For(&widget{}).WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(t.counting(r))
}

func (t *tally) counting(r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		t.reconciles.Add(1)
		t.running.Add(1)
		defer t.running.Add(-1)
		result, err := r.Reconcile(ctx, request)
		if err != nil {
			t.failures.Add(1)
		}
		return result, err
	})
}

func (t *tally) addControllers(p *process) error {
	var errs []error
	for _, conditionType := range conditionTypes {
		errs = append(errs, t.addController(p, func(w *widget) bool {
			return meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: "Done", ObservedGeneration: w.Generation})
		}))
	}
	return errors.Join(errs...)
}

// settle waits until no reconcile has run, and no request been made, for quiet.
func (t *tally) settle(ctx context.Context, p *process, quiet time.Duration) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 10*time.Minute, false, func(context.Context) (bool, error) {
		return t.reconciles.Load() > 0 && t.running.Load() == 0 && p.faults.Idle(quiet) >= quiet, nil
	})
}

// converge creates the widgets while the controllers run, and has the rival
// annotate each as soon as it exists.
func converge(ctx context.Context, s *server, c contender) ([]float64, error) {
	namespace, err := s.populate(ctx, 0)
	if err != nil {
		return nil, err
	}
	var t tally
	p, err := c.start(ctx, s.plane.Config(), namespace, t.addControllers)
	if err != nil {
		return nil, err
	}
	p.faults.Lag("widgets", watchLag)
	p.faults.ResetLog()
	began := time.Now()
	err = inParallel(convergeObjects, func(i int) error {
		w := named(namespace, i)
		if err := s.admin.Create(ctx, w); err != nil {
			return err
		}
		return s.admin.Patch(ctx, w, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"rival":"yes"}}}`)))
	})
	if err == nil {
		err = t.settle(ctx, p, quietFor)
	}
	seconds := (time.Since(began) - quietFor).Seconds()
	if err = errors.Join(err, p.stop()); err != nil {
		return nil, err
	}

	var list testapi.WidgetList
	if err := s.admin.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	lost := convergeObjects * (len(conditionTypes) + 1)
	for _, w := range list.Items {
		lost -= len(w.Status.Conditions) + len(w.Annotations)
	}
	if lost != 0 && c.isTruce() {
		return nil, fmt.Errorf("%d conditions or annotations are missing", lost)
	}
	return []float64{float64(t.failures.Load()), p.requests(), float64(t.reconciles.Load()), seconds, float64(lost)}, nil
}
