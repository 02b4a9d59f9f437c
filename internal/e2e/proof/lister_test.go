package proof

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

// listerClient reads widgets from a lister, and writes with a client that knows nothing of Truce.
type listerClient struct {
	client.Client
	lister dynamiclister.NamespaceLister
}

func (c listerClient) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	found, err := c.lister.Get(key.Name)
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, obj)
}

func (c listerClient) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	found, err := c.lister.List((&client.ListOptions{}).ApplyOptions(opts).LabelSelector)
	widgets := list.(*testapi.WidgetList)
	widgets.Items = make([]widget, len(found))
	for i := 0; i < len(found) && err == nil; i++ {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(found[i].Object, &widgets.Items[i])
	}
	return err
}

func startListerProcess(t *testing.T, env *trucetest.Env, name string) (*process, client.Client) {
	env.Config.UserAgent = name
	p := &process{name: name, env: env, faults: &fault.Injector{}}
	config := p.faults.Config(env.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return attemptRecorder{next} })
	tracker, err := truce.NewTracker(config, truce.MergeClientsetUpdates())
	must(t, err)
	config = tracker.Config(config)
	widgets := testapi.GroupVersion.WithResource("widgets")
	factory := dynamicinformer.NewFilteredDynamicSharedInformerFactory(dynamic.NewForConfigOrDie(config), 0, env.Namespace, nil)
	informer := factory.ForResource(widgets).Informer()
	lister := dynamiclister.New(tracker.Indexer(informer), widgets).Namespace(env.Namespace)
	factory.Start(t.Context().Done())
	toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	writer, err := client.New(config, client.Options{Scheme: cluster.Scheme})
	must(t, err)
	return p, listerClient{writer, lister}
}

// TestListerHistories is the proof on clientsets and listers, whose patches are not guarded.
func TestListerHistories(t *testing.T) {
	env := cluster.Env(t)
	r := &run{t: t, env: env, nemesis: nemesis{random: rand.New(rand.NewPCG(*seed, 1))}, ops: map[outcome]int{}}
	e := newEpoch(env.Namespace, 0)
	for _, name := range e.lasting() {
		env.Create(e.object(name))
	}
	budget := make(chan struct{})
	var actors sync.WaitGroup
	work := func(a *actor, act func(*actor, context.Context) error) {
		a.epoch, a.mutate = e, truce.Mutate[*widget]
		actors.Go(func() {
			for range budget {
				_ = act(a, t.Context()) // The history has its outcome.
			}
		})
	}
	for n, name := range []string{"First", "Second"} {
		p, c := startListerProcess(t, env.Fork(), name)
		r.processes = append(r.processes, p)
		for i := range actorsPerProcess {
			work(&actor{process: name, writer: fmt.Sprint(name, i), client: c, random: rand.New(rand.NewPCG(*seed, uint64(n*10+i)))}, func(a *actor, ctx context.Context) error {
				const afterPatches = 10
				return a.do(ctx, afterPatches+a.random.IntN(100-afterPatches))
			})
		}
	}
	work(&actor{process: "rival", writer: "rival", client: env.Client, random: rand.New(rand.NewPCG(*seed, 99))}, (*actor).interfere)
	for call := 1; call <= 2*callsPerEpoch; call++ {
		if budget <- struct{}{}; call%callsPerFault == 0 {
			r.nemesis.strike(r.processes[r.nemesis.random.IntN(2)])
		}
	}
	close(budget)
	actors.Wait()
	r.nemesis.calm(r.processes)
	last := &actor{epoch: e, process: finalReader, client: env.Client, mutate: truce.Mutate[*widget]}
	for _, name := range e.counters {
		must(t, last.count(t.Context(), peek, name))
	}
	must(t, last.get(t.Context(), e.patched))
	if r.check(e); r.ops[unknown] == 0 || r.ops[succeeded] < callsPerEpoch {
		t.Errorf("the run proves little: %v", r.ops)
	}
}
