//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

// mockUpdates answers each PUT with its own body at the next version, each patch with the last
// of those answers at the next version, and each delete with success. It passes other requests on.
type mockUpdates struct {
	next http.RoundTripper
	last *[]byte
}

func (m mockUpdates) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.Method == http.MethodPost || req.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType) {
		return m.next.RoundTrip(req)
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	switch req.Method {
	case http.MethodDelete:
		return respond(req, []byte(`{"kind":"Status","apiVersion":"v1","status":"Success"}`)), nil
	case http.MethodPatch:
		body = *m.last
	}
	key := []byte(`"resourceVersion":"`)
	head, tail, _ := bytes.Cut(body, key)
	digits, tail, _ := bytes.Cut(tail, []byte(`"`))
	version, err := strconv.Atoi(string(digits))
	if err != nil {
		return nil, err
	}
	*m.last = bytes.Join([][]byte{head, key, []byte(strconv.Itoa(version + 1_000_000)), []byte(`"`), tail}, nil)
	return respond(req, *m.last), nil
}

func respond(req *http.Request, answer []byte) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, Request: req, Header: http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(answer)), Body: io.NopCloser(bytes.NewReader(answer)),
	}
}

var listed = flag.Int("objects", 1000, "how many objects BenchmarkClient lists")

// BenchmarkClient measures the client's own work. Its cpu-ns/op counts the garbage collector,
// and holds on a busy machine.
func BenchmarkClient(b *testing.B) {
	ctx := b.Context()
	s := testServer(b)
	namespace, err := s.populate(ctx, *listed)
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
				w := named(namespace, *listed)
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
		run("ListAndUpdate", 1, func(ctx context.Context) error {
			increment(w)
			return errors.Join(cl.List(ctx, &testapi.WidgetList{}, client.InNamespace(namespace)), cl.Status().Update(ctx, w))
		})
		patch := func(change func(*widget)) func(context.Context) error {
			return func(ctx context.Context) error {
				from := client.MergeFrom(w.DeepCopy())
				change(w)
				return cl.Patch(ctx, w, from)
			}
		}
		run("MergePatch", 1, patch(func(w *widget) { w.Spec.Size++ }))
		run("MergePatchOfAList", 1, patch(func(w *widget) { w.Finalizers = []string{"example.com/a"} }))
		run("JSONPatch", 1, func(ctx context.Context) error {
			return cl.Patch(ctx, w, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"remove","path":"/metadata/finalizers/0"}]`)))
		})
		run("UnstructuredUpdate", 1, updatesUntyped(b, cl, w))
		run("Delete", 1, func(ctx context.Context) error { return cl.Delete(ctx, w) })
	}
}

func updatesUntyped(b *testing.B, cl client.Client, w *widget) func(context.Context) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(w)
	must(b, err)
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(testapi.GroupVersion.WithKind("Widget"))
	return func(ctx context.Context) error { return cl.Update(ctx, u) }
}

func startOnMock(b *testing.B, s *server, c contender) client.Client {
	cfg := rest.CopyConfig(s.plane.Config())
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return mockUpdates{next, new([]byte)} })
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
