package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

const (
	upstreamPlain contender = "upstream read-your-writes"
	uncachedPlain contender = "uncached"
	// These two change the operator's code. The predicate is on the widgets alone, as on the
	// StatefulSets it would hide their readiness.
	comparedByHand contender = "stock, status compared by hand"
	tunedByHand    contender = "stock, that and GenerationChangedPredicate"
	truceTwoLines  contender = "Truce, the two lines"
	truceOptions   contender = "Truce, SkipUnchanged and EchoFilter"

	operatorLag     = 50 * time.Millisecond
	operatorWorkers = 8
	replicasEach    = 3
	manyWidgets     = 500
	// stepPause is how long the operator must be idle before a lone widget's next step. A pod takes
	// longer than that to start.
	stepPause = 4 * operatorLag
)

var operatorWork = work{
	name:       "operator",
	title:      "An ordinary operator takes one resource through its life",
	columns:    []string{"requests", "reconciles", "errors logged"},
	contenders: []contender{stockPlain, upstreamPlain, uncachedPlain, comparedByHand, tunedByHand, truceTwoLines, truceOptions},
	maxRounds:  3,
	charted:    1,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) {
			cost, err := operate(ctx, s, c, 1, stepPause)
			return []float64{cost.requests, cost.reconciles, cost.failures}, err
		}, nil
	},
	ratios: func(t table) (ratios []ratio) {
		for column, what := range []string{"Requests", "Reconciles"} {
			ours := t.medians[truceOptions][column]
			sameCode := min(t.medians[stockPlain][column], t.medians[upstreamPlain][column], t.medians[uncachedPlain][column])
			ratios = append(ratios,
				ratio{what + ", over the fewest of a peer on the same code", ours / sameCode},
				ratio{what + ", over the fewest of a peer tuned by hand", ours / min(t.medians[comparedByHand][column], t.medians[tunedByHand][column])})
		}
		return ratios
	},
}

var operatorLoadWork = work{
	name:       "operator",
	title:      "The same operator, with 500 resources at once",
	columns:    []string{"resources/s", "requests each", "reconciles each", "errors logged each"},
	contenders: []contender{stockPlain, tunedByHand, truceOptions},
	maxRounds:  3,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) {
			cost, err := operate(ctx, s, c, manyWidgets, 0)
			return []float64{1 / cost.seconds, cost.requests, cost.reconciles, cost.failures}, err
		}, nil
	},
	ratios: func(t table) []ratio {
		ours := t.medians[truceOptions][0]
		return []ratio{
			{"Resources a second, over stock's", ours / t.medians[stockPlain][0]},
			{"Resources a second, over stock's when tuned by hand", ours / t.medians[tunedByHand][0]},
		}
	},
}

func (t *tally) addOperator(p *process) error {
	var r reconcile.Reconciler = &databaseReconciler{Client: p.client, comparesStatus: p.contender == comparedByHand || p.contender == tunedByHand}
	var predicates []predicate.Predicate
	b := builder.ControllerManagedBy(p).WithOptions(controller.Options{MaxConcurrentReconciles: operatorWorkers})
	switch p.contender {
	case tunedByHand:
		predicates = append(predicates, predicate.GenerationChangedPredicate{})
	case truceTwoLines:
		r = truce.Reconciler(r)
	case truceOptions:
		echo := truce.NewEchoFilter()
		b, r = b.WithEventFilter(echo), echo.Reconciler(r)
	default:
	}
	return b.For(&widget{}, builder.WithPredicates(predicates...)).
		Owns(&appsv1.StatefulSet{}).Owns(&corev1.Service{}).Owns(&corev1.ConfigMap{}).Complete(t.counting(r))
}

// operatorCost is for one widget.
type operatorCost struct{ requests, reconciles, failures, seconds float64 }

// operate takes n widgets through their lives, all at once, and lets the operator be idle for pause after each step.
func operate(ctx context.Context, s *server, c contender, n int, pause time.Duration) (cost operatorCost, err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	namespace, err := s.populate(ctx, 0)
	if err != nil {
		return cost, err
	}
	u, err := newUser(ctx, s, namespace, n)
	if err != nil {
		return cost, err
	}
	defer func() { err = errors.Join(err, u.observer.stop()) }()
	var t tally
	p, err := c.start(ctx, s.plane.Config(), namespace, func(p *process) error {
		for _, child := range []client.Object{&appsv1.StatefulSet{}, &corev1.Service{}, &corev1.ConfigMap{}} {
			if _, err := p.GetCache().GetInformer(ctx, child); err != nil {
				return err
			}
		}
		return t.addOperator(p)
	})
	if err != nil {
		return cost, err
	}
	defer func() { err = errors.Join(err, p.stop()) }()
	p.faults.Lag("", operatorLag)
	p.faults.ResetLog()
	if pause > 0 {
		u.pause = func() error { return t.settle(ctx, p, pause) }
	}

	began := time.Now()
	lives, livesCtx := errgroup.WithContext(ctx)
	for i := range n {
		lives.Go(func() error { return u.live(livesCtx, named(namespace, i)) })
	}
	if err := lives.Wait(); err != nil {
		return cost, err
	}
	seconds := time.Since(began).Seconds()
	if err := t.settle(ctx, p, stepPause); err != nil {
		return cost, err
	}
	each := 1 / float64(n)
	cost = operatorCost{p.requests() * each, float64(t.reconciles.Load()) * each, float64(t.failures.Load()) * each, seconds * each}
	return cost, checkDatabases(ctx, s, namespace, n)
}

// A user creates and edits widgets, and stands in for the StatefulSet controller. Its requests are not counted.
type user struct {
	admin    client.Client
	observer *process
	// pause, if set, is called after each step.
	pause func() error
	// changed is signalled, by name, when the observer's cache has a new version of a widget.
	changed map[string]chan struct{}
	// writing bounds its requests in flight.
	writing chan struct{}
}

func newUser(ctx context.Context, s *server, namespace string, n int) (_ *user, err error) {
	u := &user{admin: s.admin, changed: map[string]chan struct{}{}, writing: make(chan struct{}, operatorWorkers)}
	for i := range n {
		u.changed[named(namespace, i).Name] = make(chan struct{}, 1)
	}
	signal := func(obj any) {
		if w, ok := obj.(*widget); ok {
			select {
			case u.changed[w.Name] <- struct{}{}:
			default:
			}
		}
	}
	u.observer, err = stockPlain.start(ctx, s.plane.Config(), namespace, func(p *process) error {
		informer, err := p.GetCache().GetInformer(ctx, &widget{})
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: signal, UpdateFunc: func(_, obj any) { signal(obj) }})
		}
		return err
	})
	return u, err
}

// live creates w, makes its replicas ready one by one, and edits it.
func (u *user) live(ctx context.Context, w *widget) error {
	w.Spec = testapi.Spec{Color: "blue", Replicas: replicasEach}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}}
	err := u.step(ctx, w, 1, 0, func() error { return u.admin.Create(ctx, w) })
	for ready := int64(1); ready <= replicasEach && err == nil; ready++ {
		status := fmt.Appendf(nil, `{"status":{"replicas":%d,"readyReplicas":%d}}`, replicasEach, ready)
		err = u.step(ctx, w, 1, ready, func() error { return u.admin.Status().Patch(ctx, set, client.RawPatch(types.MergePatchType, status)) })
	}
	if err != nil {
		return err
	}
	return u.step(ctx, w, 2, replicasEach, func() error {
		return u.admin.Patch(ctx, w, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"color":"green"}}`)))
	})
}

// step writes, and waits until w's status shows the generation and that many ready replicas.
func (u *user) step(ctx context.Context, w *widget, generation, ready int64, write func() error) error {
	u.writing <- struct{}{}
	err := write()
	<-u.writing
	for err == nil {
		select {
		case <-u.changed[w.Name]:
		case <-ctx.Done():
			return fmt.Errorf("%s did not show generation %d with %d ready: %w", w.Name, generation, ready, ctx.Err())
		}
		seen := &widget{}
		if err = u.observer.client.Get(ctx, client.ObjectKeyFromObject(w), seen); seen.Status.ObservedGeneration == generation && seen.Status.Count == ready {
			break
		}
	}
	if err != nil || u.pause == nil {
		return err
	}
	return u.pause()
}

func checkDatabases(ctx context.Context, s *server, namespace string, n int) error {
	var (
		widgets  testapi.WidgetList
		sets     appsv1.StatefulSetList
		services corev1.ServiceList
		configs  corev1.ConfigMapList
	)
	for _, list := range []client.ObjectList{&widgets, &sets, &services, &configs} {
		if err := s.admin.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return err
		}
		if meta.LenList(list) != n {
			return fmt.Errorf("%T has %d items, want %d", list, meta.LenList(list), n)
		}
	}
	for i, w := range widgets.Items {
		image, color := sets.Items[i].Spec.Template.Spec.Containers[0].Image, configs.Items[i].Data["color"]
		if !slices.Contains(w.Finalizers, operatorFinalizer) || !meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") ||
			w.Status.ObservedGeneration != w.Generation || !strings.HasSuffix(image, ":green") || color != "green" {
			return fmt.Errorf("%s ended with finalizers %q, status %+v, image %s and color %s", w.Name, w.Finalizers, w.Status, image, color)
		}
	}
	return nil
}
