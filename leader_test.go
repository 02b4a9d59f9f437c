package truce_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

const leaseName = "leader"

type newManagerFunc func(*rest.Config, manager.Options) (manager.Manager, error)

func withTruce(opts ...truce.Option) newManagerFunc {
	return func(config *rest.Config, options manager.Options) (manager.Manager, error) {
		return truce.NewManager(config, options, opts...)
	}
}

// electing gives a Lease that no slow machine lets lapse, and that passes on quickly.
func electing(env *trucetest.Env, options *manager.Options) {
	options.LeaderElection, options.LeaderElectionReleaseOnCancel = true, true
	options.LeaderElectionID, options.LeaderElectionNamespace = leaseName, env.Namespace
	options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = ptr.To(time.Hour), ptr.To(time.Minute), ptr.To(100*time.Millisecond)
}

// startStandby starts a manager while another holds the Lease. elect returns once it leads.
func startStandby(t *testing.T, env *trucetest.Env, configure func(*manager.Options)) (o *operator, elect func()) {
	t.Helper()
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: leaseName},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: ptr.To("another"), LeaseDurationSeconds: ptr.To[int32](3600)},
	}
	env.Create(lease)
	o = startOn(t, env, func(options *manager.Options) {
		if electing(env, options); configure != nil {
			configure(options)
		}
	})
	return o, func() {
		t.Helper()
		must(t, trucetest.Edit(env, lease, func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = nil }))
		awaitClosed(t, o.mgr.Elected())
	}
}

func awaitClosed(t *testing.T, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatal("timed out")
	}
}

func customLock(t *testing.T, env *trucetest.Env) resourcelock.Interface {
	t.Helper()
	clients, err := kubernetes.NewForConfig(env.Config)
	must(t, err)
	return &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: leaseName},
		Client:    clients.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "custom"},
	}
}

func TestAHandoverMakesNoSecondChild(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		newManager newManagerFunc
		children   int
	}{"stock": {manager.New, 2}, "truce": {withTruce(), 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			replica := func(env *trucetest.Env) (mgr manager.Manager, reconciled chan struct{}) {
				options := env.ManagerOptions()
				electing(env, &options)
				mgr, err := test.newManager(env.Config, options)
				must(t, err)
				c, reconciled := mgr.GetClient(), make(chan struct{})
				must(t, mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "prefix", func(o client.Object) []string { return []string{o.GetGenerateName()} }))
				must(t, ctrl.NewControllerManagedBy(mgr).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
					defer close(reconciled)
					var children corev1.SecretList
					if err := c.List(ctx, &children, client.MatchingFields{"prefix": req.Name}); err != nil || len(children.Items) > 0 {
						return ctrl.Result{}, err
					}
					return ctrl.Result{}, c.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, GenerateName: req.Name}})
				})))
				return mgr, reconciled
			}
			leader, first := replica(env)
			stop := env.Start(leader)
			awaitClosed(t, leader.Elected())
			lagging := env.Fork()
			standby, second := replica(lagging)
			lagging.Start(standby)
			lagging.Events("secrets").Hold()

			env.Create(&widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}})
			awaitClosed(t, first)
			stop()
			awaitClosed(t, second)

			var children corev1.SecretList
			must(t, env.Client.List(t.Context(), &children, client.InNamespace(env.Namespace)))
			equal(t, "children", len(children.Items), test.children)
		})
	}
}

func TestReadsAfterTheElection(t *testing.T) {
	t.Parallel()
	colors := func(t *testing.T, reader client.Reader) map[string]string {
		t.Helper()
		var list testapi.WidgetList
		must(t, reader.List(t.Context(), &list))
		found := map[string]string{}
		for _, w := range list.Items {
			if !strings.HasPrefix(w.Name, "idle-") {
				found[w.Name] = w.Spec.Color
			}
		}
		return found
	}
	for name, test := range map[string]struct {
		// idle objects do not change, but for the first relabelled of them.
		idle, relabelled, lists int
		configure               func(*testing.T, *trucetest.Env, *manager.Options)
	}{
		"a small cache lists once":                        {lists: 1},
		"a large cache lists metadata, then what changed": {idle: 200, lists: 3},
		"a large cache with many changes lists again":     {idle: 200, relabelled: 9, lists: 2},
		"with a config for the election": {lists: 1, configure: func(_ *testing.T, env *trucetest.Env, o *manager.Options) {
			// With such a config, manager.New adds to the scheme, which parallel tests must not share.
			o.LeaderElectionConfig, o.Scheme = env.Fork().Config, testapi.NewScheme()
		}},
		"with a lock of the user's": {lists: 1, configure: func(t *testing.T, env *trucetest.Env, o *manager.Options) {
			o.LeaderElectionResourceLockInterface = customLock(t, env)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			o, elect := startStandby(t, env, func(options *manager.Options) {
				options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"app": "ours"})
				if test.configure != nil {
					test.configure(t, env, options)
				}
			})
			create := func(name string) *widget {
				w := o.widget(name)
				w.Labels = map[string]string{"app": "ours"}
				o.Create(w)
				return w
			}
			for i := range test.idle {
				create(fmt.Sprint("idle-", i))
			}
			edited, deleted, left := create("edited"), create("deleted"), create("left")
			create("same")
			o.freeze("widgets", &widget{})

			must(t, o.Client.Delete(t.Context(), create("brief")))
			o.rival(edited, func(w *widget) { w.Spec.Color = "blue" })
			o.rival(left, label("app", "theirs"))
			must(t, o.Client.Delete(t.Context(), deleted))
			create("added")
			for i := range test.relabelled {
				o.rival(o.widget(fmt.Sprint("idle-", i)), label("tier", "1"))
			}
			equal(t, "the standby's color", o.get("edited").Spec.Color, "red")
			elect()

			var readers sync.WaitGroup
			for range 4 {
				readers.Go(func() {
					w := &widget{}
					if err := o.c.Get(t.Context(), o.key("edited"), w); err != nil || w.Spec.Color != "blue" {
						t.Errorf("the leader read the color %q, error %v", w.Spec.Color, err)
					}
				})
			}
			readers.Wait()
			want := map[string]string{"edited": "blue", "same": "red", "added": "red"}
			equal(t, "colors", colors(t, o.c), want)
			equal(t, "widgets", len(o.names()), test.idle+len(want))

			// The late events pass through states from before the election.
			events := o.Events("widgets")
			o.Eventually(func() error { return wantCount(events.Pending(), 6+test.relabelled) })
			events.Step(1)
			o.Eventually(func() error { return wantCount(events.Pending(), 5+test.relabelled) })
			for range 100 {
				o.wantGone("brief", &widget{})
			}
			equal(t, "colors", colors(t, o.c), want)
			o.wantRequests(trucetest.Match{Verbs: trucetest.Reads, Resource: "widgets"}, test.lists)

			o.rival(edited, func(w *widget) { w.Spec.Color = "green" })
			events.Release()
			o.Eventually(func() error { return wantCount(strings.Count(colors(t, o.c)["edited"], "green"), 1) })
		})
	}
}

func wantCount(got, want int) error {
	if got != want {
		return fmt.Errorf("got %d, want %d", got, want)
	}
	return nil
}

func TestEveryFormCatchesUpAfterTheElection(t *testing.T) {
	t.Parallel()
	o, elect := startStandby(t, cluster.Env(t), nil)
	configMap := &corev1.ConfigMap{ObjectMeta: o.meta("w")}
	o.Create(o.widget("w"), configMap)
	for i := range 200 {
		o.Create(&corev1.ConfigMap{ObjectMeta: o.meta(fmt.Sprint("idle-", i))})
	}
	forms := []client.Object{&widget{}, untypedWidget(), widgetMetadata(), &corev1.ConfigMap{}}
	o.freeze("", forms...)
	o.rival(o.widget("w"), label("seen", "yes"))
	must(t, trucetest.Edit(o.Env, configMap, func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"seen": "yes"} }))
	elect()

	denied := o.FailRequest(trucetest.Match{Verbs: trucetest.List, Times: trucetest.Forever}, http.StatusServiceUnavailable)
	for _, obj := range forms {
		_, err := reconcileOnce(t.Context(), func(ctx context.Context) error { return o.mgr.GetCache().Get(ctx, o.key("w"), obj) })
		if err == nil || !strings.Contains(err.Error(), "after the leader election") {
			t.Errorf("a %T that could not catch up gave the error %v", obj, err)
		}
	}
	denied.Remove()
	for _, obj := range forms {
		must(t, o.mgr.GetCache().Get(t.Context(), o.key("w"), obj))
		equal(t, fmt.Sprintf("label of %T", obj), obj.GetLabels()["seen"], "yes")
	}
}

func TestAnInformersFirstListIsConsistent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		newManager newManagerFunc
		version    string
	}{"stock": {manager.New, "0"}, "truce": {withTruce(), ""}} {
		env := cluster.Env(t)
		versions := make(chan string, 100)
		env.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(req *http.Request) (*http.Response, error) {
				if query := req.URL.Query(); query.Has("sendInitialEvents") {
					return nil, errors.New("a server without watch-list")
				} else if strings.HasSuffix(req.URL.Path, "/widgets") && !query.Has("watch") {
					versions <- query.Get("resourceVersion")
				}
				return next.RoundTrip(req)
			})
		})
		mgr, err := test.newManager(env.Config, env.ManagerOptions())
		must(t, err)
		env.Start(mgr)
		must(t, mgr.GetClient().List(t.Context(), &testapi.WidgetList{}))
		equal(t, name+": resourceVersion", <-versions, test.version)
	}
}

// pausingLock is a lock whose elector can be paused, as by a frozen process. It also
// writes through the manager's client.
type pausingLock struct {
	resourcelock.Interface
	paused  sync.Mutex
	renewed atomic.Pointer[func(context.Context) error]
}

// Get has no deadline, like Update, so that a slow machine does not end the election.
func (l *pausingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return l.Interface.Get(context.WithoutCancel(ctx))
}

func (l *pausingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.paused.Lock()
	defer l.paused.Unlock()
	ctx = context.WithoutCancel(ctx)
	if write := l.renewed.Load(); write != nil {
		if err := (*write)(ctx); err != nil {
			return err
		}
	}
	return l.Interface.Update(ctx, record)
}

// runnable hands out the context that the manager starts it with.
type runnable struct {
	leaderOnly bool
	started    chan context.Context
}

func (r runnable) NeedLeaderElection() bool { return r.leaderOnly }

func (r runnable) Start(ctx context.Context) error {
	r.started <- context.WithoutCancel(ctx)
	return nil
}

// contextOf adds a runnable to the manager, and returns its context once it runs.
func (o *operator) contextOf(leaderOnly bool) context.Context {
	r := runnable{leaderOnly, make(chan context.Context, 1)}
	must(o.t, o.mgr.Add(r))
	return <-r.started
}

func TestWritesStopWhileTheLeaseHasLapsed(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	lock := &pausingLock{Interface: customLock(t, env)}
	o, elect := startStandby(t, env, func(options *manager.Options) {
		options.LeaderElectionResourceLockInterface = lock
		options.LeaseDuration, options.RenewDeadline = ptr.To(time.Second), ptr.To(900*time.Millisecond)
	})
	w := o.frozenWidget()
	touch := func(ctx context.Context) error {
		return o.c.Patch(ctx, o.widget("w"), client.RawPatch("application/merge-patch+json", []byte("{}")))
	}
	must(t, touch(t.Context())) // It has never led.
	elect()

	leading, everywhere := o.contextOf(true), o.contextOf(false)
	clients, err := kubernetes.NewForConfig(o.mgr.GetConfig())
	must(t, err)
	other, err := truce.NewCluster(env.Config)
	must(t, err)
	settings := func() *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, GenerateName: "c-"}}
	}

	lock.paused.Lock()
	resume := sync.OnceFunc(lock.paused.Unlock)
	defer resume()
	o.Eventually(func() error {
		if err := touch(leading); !errors.Is(err, truce.ErrLeaseLapsed) {
			return errors.Join(errors.New("the Lease has not lapsed"), err)
		}
		return nil
	})
	o.get("w")
	o.ResetRequests()
	for name, err := range map[string]error{
		"clientset":       clients.CoreV1().ConfigMaps(o.Namespace).Delete(leading, "c", metav1.DeleteOptions{}),
		"another cluster": other.GetClient().Create(leading, settings()),
		"create":          o.c.Create(leading, o.widget("new")),
		"update":          o.c.Update(leading, w),
		"status":          o.c.Status().Update(leading, w),
		"delete":          o.c.Delete(leading, w),
		"delete all":      o.c.DeleteAllOf(leading, w, client.InNamespace(o.Namespace)),
		"apply":           truce.Apply(leading, o.c, o.widget("new"), client.FieldOwner(ourManager)),
		"mutate":          truce.Mutate(leading, o.c, w, func(w *widget) error { w.Status.Count++; return nil }),
	} {
		if !errors.Is(err, truce.ErrLeaseLapsed) || errors.Is(err, truce.ErrUnknownOutcome) {
			t.Errorf("%s: got %v, want a write that is known not to have been sent", name, err)
		}
	}
	o.wantRequests(trucetest.Match{Verbs: trucetest.Writes, Resource: "widgets"}, 0)
	must(t, o.c.Get(leading, o.key("w"), untypedWidget()))
	// A webhook's context is its request's.
	must(t, o.c.Create(t.Context(), settings()))
	_, err = reconcileOnce(everywhere, func(ctx context.Context) error { return o.c.Create(ctx, settings()) })
	must(t, err)

	// Another may have led meanwhile, so the renewal is an election.
	o.rival(w, func(w *widget) { w.Spec.Color = "blue" })
	lock.renewed.Store(ptr.To(func(ctx context.Context) error {
		return o.c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, GenerateName: "renewal-"}})
	}))
	resume()
	o.Eventually(func() error { return o.c.Create(leading, o.widget("new")) })
	equal(t, "color", o.get("w").Spec.Color, "blue")
}

func TestTheManagersOwnLockLapsesToo(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	o, elect := startStandby(t, env, func(options *manager.Options) {
		options.LeaderElectionReleaseOnCancel = false
		options.LeaseDuration, options.RenewDeadline = ptr.To(3*time.Second), ptr.To(2900*time.Millisecond)
	})
	elect()
	leading := o.contextOf(true)
	o.stop()
	o.Eventually(func() error {
		if err := o.c.Create(leading, o.widget("w"), client.DryRunAll); !errors.Is(err, truce.ErrLeaseLapsed) {
			return errors.Join(errors.New("the Lease has not lapsed"), err)
		}
		return nil
	})
	must(t, o.c.Create(t.Context(), o.widget("from-a-shutdown-hook")))
}

func TestAReleasedLeaseStopsOnlyReconciles(t *testing.T) {
	t.Parallel()
	o, elect := startStandby(t, cluster.Env(t), nil)
	elect()
	create := func(name string) error {
		_, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			return ctrl.Result{}, o.c.Create(ctx, o.widget(name))
		})).Reconcile(t.Context(), ctrl.Request{})
		return err
	}
	must(t, create("leading"))
	o.stop()
	if err := create("straggler"); !errors.Is(err, truce.ErrLeaseLapsed) {
		t.Errorf("a reconcile that outlived the Lease got %v", err)
	}
	must(t, o.c.Create(t.Context(), o.widget("cleanup")))
}

func TestAStandbysWriteToTheLeaseIsNoElection(t *testing.T) {
	t.Parallel()
	o, _ := startStandby(t, cluster.Env(t), nil)
	w := o.frozenWidget()
	lease := &coordinationv1.Lease{}
	must(t, o.Client.Get(t.Context(), o.key(leaseName), lease))
	lease.Labels = map[string]string{"standby": "ready"}
	must(t, o.c.Update(t.Context(), lease))
	o.get(w.Name)
	o.wantRequests(trucetest.Match{Verbs: trucetest.List}, 0)
}
