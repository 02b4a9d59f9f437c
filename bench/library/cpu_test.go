//go:build unix

package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

// mockUpdates answers each PUT with its own body at the next version, and passes other requests on.
type mockUpdates struct{ next http.RoundTripper }

func (m mockUpdates) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodPut {
		return m.next.RoundTrip(req)
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	key := []byte(`"resourceVersion":"`)
	head, tail, _ := bytes.Cut(body, key)
	digits, tail, _ := bytes.Cut(tail, []byte(`"`))
	version, err := strconv.Atoi(string(digits))
	if err != nil {
		return nil, err
	}
	answer := bytes.Join([][]byte{head, key, []byte(strconv.Itoa(version + 1_000_000)), []byte(`"`), tail}, nil)
	return &http.Response{
		StatusCode: http.StatusOK, Request: req, Header: http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(answer)), Body: io.NopCloser(bytes.NewReader(answer)),
	}, nil
}

// BenchmarkClient measures the client's own work. Its cpu-ns/op counts the garbage collector,
// and holds on a busy machine.
func BenchmarkClient(b *testing.B) {
	ctx := b.Context()
	s := testServer(b)
	namespace, err := s.populate(ctx, 100)
	must(b, err)
	for _, c := range []contender{stockPlain, trucePlain} {
		cl := startOnMock(b, s, c)
		run := func(name string, perReconcile int, op func(context.Context) error) {
			b.Run(name+"/"+string(c), func(b *testing.B) { measureCPU(b, c, perReconcile, op) })
		}
		key := client.ObjectKeyFromObject(named(namespace, 0))
		run("Get", 4, func(ctx context.Context) error { return cl.Get(ctx, key, &widget{}) })
		run("List", 4, func(ctx context.Context) error {
			return cl.List(ctx, &testapi.WidgetList{}, client.InNamespace(namespace))
		})
		if c.isTruce() {
			run("UnchangedApply", 1, func(ctx context.Context) error {
				w := named(namespace, 100)
				w.Spec.Color = "red"
				return truce.Apply(ctx, cl, w, client.FieldOwner("bench"))
			})
		}
		w := &widget{}
		must(b, cl.Get(ctx, key, w))
		run("Update", 1, func(ctx context.Context) error {
			increment(w)
			return cl.Status().Update(ctx, w)
		})
	}
}

func startOnMock(b *testing.B, s *server, c contender) client.Client {
	cfg := rest.CopyConfig(s.plane.Config())
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return mockUpdates{next} })
	options := manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}}
	newManager := manager.New
	if c.isTruce() {
		newManager = func(cfg *rest.Config, options manager.Options) (manager.Manager, error) {
			return truce.NewManager(cfg, options)
		}
	}
	mgr, err := newManager(cfg, options)
	must(b, err)
	_, err = mgr.GetCache().GetInformer(b.Context(), &widget{})
	must(b, err)
	ended := make(chan error, 1)
	go func() { ended <- mgr.Start(b.Context()) }()
	b.Cleanup(func() { must(b, <-ended) })
	if !mgr.GetCache().WaitForCacheSync(b.Context()) {
		b.Fatal("the cache did not start")
	}
	return mgr.GetClient()
}

func measureCPU(b *testing.B, c contender, perReconcile int, op func(context.Context) error) {
	var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (_ reconcile.Result, err error) {
		for i := 0; i < perReconcile && err == nil; i++ {
			err = op(ctx)
		}
		return reconcile.Result{}, err
	})
	if c.isTruce() {
		r = truce.Reconciler(r)
	}
	cpu := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	began := cpu()
	for i := 0; i < b.N; i += perReconcile {
		if _, err := r.Reconcile(b.Context(), reconcile.Request{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(cpu()-began)/float64(b.N), "cpu-ns/op")
}
