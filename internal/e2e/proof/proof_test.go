package proof

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/seedtest"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

const (
	actorsPerProcess = 3
	callsPerEpoch    = 500
	callsPerFault    = 10
	// soakEpochs leave room for each upset, and flatEpochs fill the bounded stores.
	soakEpochs, flatEpochs = 20, 200
	// failurePause keeps an actor from spinning while the server is down.
	failurePause = 5 * time.Millisecond
)

var (
	calls = flag.Int("calls", 3*callsPerEpoch, "calls to make, not counting those that fail")
	seed  = flag.Uint64("seed", seedtest.Seed(), "the seed of calls and faults")
	soak  = flag.Bool("soak", false, "also restart the server, compact and restore etcd, fail over, and from 100,000 calls check that goroutines and heap stay flat")

	plane   *controlplane.ControlPlane
	cluster = &trucetest.Cluster{Scheme: testapi.NewScheme(), CRDs: testapi.CRDs()}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	var err error
	if plane, err = controlplane.Start(context.Background(), controlplane.Options{Progress: os.Stderr}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	cluster.Config = plane.Config()
	m.Run()
	if err := plane.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A process is a Truce manager. The one that leads also runs a controller.
type process struct {
	name   string
	env    *trucetest.Env
	faults *fault.Injector
	mgr    manager.Manager
	stop   func()
}

func startProcess(t *testing.T, env *trucetest.Env, name string) *process {
	options := env.ManagerOptions()
	options.Logger = logr.Discard() // Faults make reconciles fail.
	options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, "proof", env.Namespace
	options.LeaderElectionReleaseOnCancel = true
	// The lease outlasts a restart of the server.
	options.LeaseDuration, options.RenewDeadline = ptr.To(3*time.Minute), ptr.To(2*time.Minute)
	env.Config.UserAgent, env.Timeout = name, 3*time.Minute
	faults := &fault.Injector{}
	config := faults.Config(env.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return attemptRecorder{next} })
	// One process merges, and the others have the defaults.
	var opts []truce.Option
	if name == "Second" {
		opts = append(opts, truce.MergeFor(&widget{}))
	}
	mgr, err := truce.NewManager(config, options, opts...)
	must(t, err)
	c := mgr.GetClient()
	must(t, builder.ControllerManagedBy(mgr).For(&widget{}).Complete(truce.Reconciler(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		w := &widget{}
		if err := c.Get(ctx, request.NamespacedName, w); err != nil || w.Labels["role"] != "counter" {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		if !meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Led", Status: metav1.ConditionTrue, Reason: name}) {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{}, c.Status().Update(ctx, w)
	}))))
	p := &process{name: name, env: env, faults: faults, mgr: mgr, stop: env.Start(mgr)}
	_, err = mgr.GetCache().GetInformer(t.Context(), &widget{})
	must(t, err)
	return p
}

// run is the state of the test across epochs.
type run struct {
	t       *testing.T
	env     *trucetest.Env
	nemesis nemesis
	// processes has the leader first.
	processes []*process
	ops       map[outcome]int
	// patches counts the checked patches of lists, and gaveUp those that went with no lock.
	patches, gaveUp int
}

func TestHistories(t *testing.T) {
	r := &run{t: t, env: cluster.Env(t), nemesis: nemesis{random: rand.New(rand.NewPCG(*seed, 0))}, ops: map[outcome]int{}}
	r.env.Timeout = 3 * time.Minute // After an outage, informers are backing off.
	r.processes = []*process{startProcess(t, r.env.Fork(), "First")}
	<-r.processes[0].mgr.Elected()
	r.processes = append(r.processes, startProcess(t, r.env.Fork(), "Second"))

	epochs := (*calls + callsPerEpoch - 1) / callsPerEpoch
	upsets := map[int]func(*epoch){}
	// Watches are broken seldom, as an informer backs off for longer each time.
	for i, n := 0, 1; n < epochs; i, n = i+1, n+max(1, epochs/8) {
		breaks := []func(trucetest.Events){trucetest.Events.Expire, trucetest.Events.Cut, trucetest.Events.Cut, trucetest.Events.Expire}
		upsets[n] = func(*epoch) { breaks[i%4](r.processes[i%2].env.Events("widgets")) }
	}
	if *soak {
		if epochs < soakEpochs {
			t.Fatalf("-soak needs -calls of at least %d", soakEpochs*callsPerEpoch)
		}
		restart := func(*epoch) { must(t, plane.RestartAPIServer(t.Context())) }
		upsets[epochs/10], upsets[epochs*7/10] = restart, restart
		upsets[epochs*4/10] = func(e *epoch) { must(t, plane.Compact(t.Context())); restart(e) }
		for _, n := range []int{epochs * 3 / 10, epochs * 17 / 20} {
			upsets[n-2], upsets[n] = func(*epoch) { must(t, plane.Backup(t.Context())) }, r.restore
		}
	}
	var goroutines, heap []float64
	began := time.Now()
	for n := 0; n < epochs && !t.Failed(); n++ {
		if *soak && n == epochs/8 {
			r.failOver()
		}
		r.epoch(n, upsets[n])
		if *soak {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			goroutines, heap = append(goroutines, float64(runtime.NumGoroutine())), append(heap, float64(stats.HeapAlloc)/(1<<20))
		}
	}
	merges, refusals := total(t, "truce_merges_total"), total(t, "truce_refusals_total")
	t.Logf("seed %d: %d calls in %s; ops checked: %d, and %d of unknown outcome; %d failed requests injected; %.0f merges, %.0f refusals",
		*seed, epochs*callsPerEpoch, time.Since(began).Round(time.Second), r.ops[succeeded], r.ops[unknown], r.nemesis.fired, merges, refusals)
	if r.ops[unknown] == 0 || merges == 0 || refusals == 0 {
		t.Error("the run met no unknown outcome, merge or refusal, and so proves little")
	}
	t.Logf("%d patches of lists, of which %d gave up their lock", r.patches, r.gaveUp)
	if r.gaveUp*5 >= r.patches {
		t.Error("a fifth of the patches or more gave up their lock, so their check proves little")
	}
	if *soak && epochs >= flatEpochs && !t.Failed() {
		wantFlat(t, "goroutines", goroutines)
		wantFlat(t, "MiB of heap", heap)
	}
}

// failOver stops the leader, and starts a new process once the other leads.
func (r *run) failOver() {
	r.processes[0].stop()
	<-r.processes[1].mgr.Elected()
	r.processes = []*process{r.processes[1], startProcess(r.t, r.env.Fork(), "Third")}
}

// epoch records and checks one history. upset, if not nil, happens in its middle.
func (r *run) epoch(n int, upset func(*epoch)) {
	t, e := r.t, newEpoch(r.env.Namespace, n)
	for _, name := range e.lasting() {
		r.env.Create(e.object(name))
	}
	newActor := func(process string, c client.Client, i int) *actor {
		return &actor{epoch: e, process: process, writer: fmt.Sprint(process, i), client: c, mutate: truce.Mutate[*widget], random: rand.New(rand.NewPCG(*seed, uint64(n*100+i)))}
	}

	// Actors draw on a budget that this goroutine hands out between faults.
	budget := make(chan struct{})
	var actors sync.WaitGroup
	var owed atomic.Int64
	work := func(act func(context.Context) error) {
		actors.Go(func() {
			for range budget {
				if act(t.Context()) != nil {
					owed.Add(1)
					time.Sleep(failurePause)
				}
			}
		})
	}
	for i := range 2 * actorsPerProcess {
		work(newActor(r.processes[i%2].name, r.processes[i%2].mgr.GetClient(), i).act)
	}
	work(newActor("rival", r.env.Client, 99).interfere)
	finish := sync.OnceFunc(func() { close(budget); actors.Wait() })
	defer finish()
	for call := 1; call <= callsPerEpoch+int(owed.Load()); call++ {
		budget <- struct{}{}
		if call == callsPerEpoch/2 && upset != nil {
			upset(e)
		} else if call%callsPerFault == 0 {
			r.nemesis.strike(r.processes[r.nemesis.random.IntN(2)])
		}
	}
	finish()
	r.nemesis.calm(r.processes)

	last := newActor(finalReader, r.env.Client, 98)
	for _, name := range e.counters {
		r.env.Eventually(func() error { return r.ledBy(e.object(name), r.processes[0].name) })
		must(t, last.count(t.Context(), peek, name))
	}
	must(t, last.get(t.Context(), e.patched))
	if e.restored {
		for _, p := range r.processes {
			r.env.Eventually(func() error { return r.agreesWithServer(p) })
		}
	} else {
		r.check(e)
	}
	r.deleteAll()
}

func (r *run) check(e *epoch) {
	for name, err := range e.violations() {
		r.t.Errorf("seed %d, epoch %s: it is false that %s: %v", *seed, e.id, name, err)
	}
	for _, o := range e.ops {
		r.ops[o.outcome]++
		if o.outcome != failed && (o.verb == patchFinalizer || o.verb == patchCondition) {
			r.patches++
		}
		if o.gaveUp {
			r.gaveUp++
		}
	}
}

// deleteAll also deletes what a restore has brought back of an earlier epoch.
func (r *run) deleteAll() {
	ctx, c := r.t.Context(), r.env.Client
	var left testapi.WidgetList
	must(r.t, c.DeleteAllOf(ctx, &widget{}, client.InNamespace(r.env.Namespace)))
	must(r.t, c.List(ctx, &left, client.InNamespace(r.env.Namespace)))
	for _, w := range left.Items {
		must(r.t, c.Patch(ctx, &w, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
	}
}

func (r *run) ledBy(w *widget, leader string) error {
	if err := r.env.Client.Get(r.t.Context(), client.ObjectKeyFromObject(w), w); err != nil {
		return err
	}
	if led := meta.FindStatusCondition(w.Status.Conditions, "Led"); led == nil || led.Reason != leader {
		return fmt.Errorf("%s has %+v, want it led by %s", w.Name, led, leader)
	}
	return nil
}

// wantFlat compares the end of the run with its middle, by when the bounded stores have filled.
func wantFlat(t *testing.T, what string, samples []float64) {
	median := func(from, to int) float64 {
		stretch := slices.Sorted(slices.Values(samples[len(samples)*from/10 : len(samples)*to/10]))
		return stretch[len(stretch)/2]
	}
	var tenths []string
	for i := range 10 {
		tenths = append(tenths, fmt.Sprintf("%.1f", median(i, i+1)))
	}
	t.Logf("%s, by tenth of the run: %s", what, tenths)
	early, late := median(5, 6), median(9, 10)
	if late > 1.1*early {
		t.Errorf("%s grew by more than a tenth", what)
	}
}

func total(t *testing.T, counter string) (sum float64) {
	families, err := metrics.Registry.Gather()
	must(t, err)
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			if family.GetName() == counter {
				sum += sample.GetCounter().GetValue()
			}
		}
	}
	return sum
}
