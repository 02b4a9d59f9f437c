package trucetest

import (
	"context"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// An Env is one test's namespace, and one process's connection to the server.
// Tests with an Env each may run in parallel.
type Env struct {
	// Namespace is new and empty.
	Namespace string
	// Config is for the code under test. Its requests are counted and meet
	// the Env's faults.
	Config *rest.Config
	// Client is for the test: an administrator with no cache and no faults,
	// whose field manager is "rival".
	Client client.WithWatch
	// Timeout bounds each wait. It starts as 30 seconds.
	Timeout time.Duration
	// QuietPeriod is how long an operator must do nothing to count as having
	// finished. It starts as half a second.
	QuietPeriod time.Duration
	// Patience is how long [Env.Converges] waits on an operator that does
	// nothing. It starts as 5 seconds; raise it above any RequeueAfter that
	// the outcome depends on.
	Patience time.Duration

	t       testing.TB
	cluster *Cluster
	// builtin knows Kubernetes' own types, which the user's scheme need not.
	builtin  client.Client
	faults   *fault.Injector
	journal  *journal
	schedule *schedule
	losses   *lossCheck
}

// Env returns a fresh environment that lasts as long as t.
func (c *Cluster) Env(t testing.TB) *Env {
	t.Helper()
	c.start(t)
	e := &Env{Timeout: 30 * time.Second, QuietPeriod: time.Second / 2, Patience: 5 * time.Second, t: t, cluster: c}
	direct := rest.CopyConfig(c.admin)
	direct.UserAgent = "rival"
	var err error
	e.Client, err = client.NewWithWatch(direct, client.Options{Scheme: c.Scheme})
	e.check(err)
	e.builtin, err = client.New(direct, client.Options{Mapper: e.Client.RESTMapper()})
	e.check(err)
	direct.QPS = -1 // The check runs within the operator's requests.
	server, err := dynamic.NewForConfig(direct)
	e.check(err)
	e.losses = &lossCheck{server: server}
	e.Namespace = e.NewNamespace()
	return e.connect(c.admin)
}

// connect returns a copy of e with a connection of its own.
func (e *Env) connect(cfg *rest.Config) *Env {
	next := *e
	next.faults = new(fault.Injector)
	next.faults.Lag("", e.cluster.Lag)
	seen, prefix := newSeenVersions(), wire.PrefixOf(cfg.Host)
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(server http.RoundTripper) http.RoundTripper { return lossTransport{&next, seen, prefix, server} })
	cfg = next.faults.Config(cfg)
	cfg.Wrap(func(faults http.RoundTripper) http.RoundTripper { return seenTransport{seen, prefix, faults} })
	next.Config = cfg
	next.journal = newJournal(e.t)
	next.schedule = &schedule{env: &next}
	return &next
}

// Fork returns an Env for a second process in the same namespace, with its own
// Config, faults and counts. Under [Cluster.Explore] its writes meet the schedule
// too. An Env's waits, rivals and timeline concern its own process alone.
func (e *Env) Fork() *Env { return e.fork(e.cluster.admin) }

func (e *Env) fork(cfg *rest.Config) *Env {
	next := e.connect(cfg)
	next.schedule.begin(e.schedule.seed, e.schedule.lagOnly)
	return next
}

// NewNamespace creates one more namespace, which is deleted when the test ends.
func (e *Env) NewNamespace() string {
	e.t.Helper()
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	e.check(e.builtin.Create(e.t.Context(), ns))
	e.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), e.Timeout)
		defer cancel()
		if err := client.IgnoreNotFound(e.builtin.Delete(ctx, ns)); err != nil {
			e.t.Logf("trucetest: namespace %s is left behind: %v", ns.Name, err)
		}
	})
	return ns.Name
}

// Create stores objects through [Env.Client]. One of a namespaced kind that
// names no namespace is put in the Env's.
func (e *Env) Create(objects ...client.Object) {
	e.t.Helper()
	for _, obj := range objects {
		namespaced, err := e.Client.IsObjectNamespaced(obj)
		e.check(err)
		if namespaced && obj.GetNamespace() == "" {
			obj.SetNamespace(e.Namespace)
		}
		e.check(e.Client.Create(e.t.Context(), obj))
		e.journal.note("test", "create "+e.describe(obj))
	}
}

// describe gives the kind and name of obj.
func (e *Env) describe(obj client.Object) string {
	gvk, _ := e.Client.GroupVersionKindFor(obj)
	return gvk.Kind + " " + obj.GetName()
}

func (e *Env) check(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("trucetest: %v", err)
	}
}
