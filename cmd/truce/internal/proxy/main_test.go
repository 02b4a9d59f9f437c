package proxy_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

var cluster = &trucetest.Cluster{Scheme: testapi.NewScheme(), CRDs: testapi.CRDs(), CRDPaths: []string{"testdata/widgets.yaml"}}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	defer cluster.Stop()
	m.Run()
}

const (
	modified = "the object has been modified; please apply your changes to the latest version and try again"
	label    = `{"metadata": {"labels": {"team": "payments"}}}`
)

// A rig is a proxy whose upstream meets its Env's faults, and a program's client of it.
type rig struct {
	*trucetest.Env
	t       testing.TB
	proxy   *proxy.Proxy
	grant   *proxy.Grant
	program client.WithWatch

	mu        sync.Mutex
	conflicts []proxy.Conflict
	losses    []proxy.Loss
	writes    []proxy.Write
}

func newRig(t testing.TB, middleware ...proxy.Middleware) *rig {
	t.Helper()
	return rigOn(t, cluster.Env(t), proxy.Options{Hold: time.Minute}, middleware...)
}

func rigOn(t testing.TB, env *trucetest.Env, opts proxy.Options, middleware ...proxy.Middleware) *rig {
	t.Helper()
	r := &rig{Env: env, t: t}
	if opts.Upstream == nil {
		opts.Upstream = env.Config
	}
	opts.OnConflict = func(c proxy.Conflict) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.conflicts = append(r.conflicts, c)
	}
	opts.OnLoss = func(l proxy.Loss) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.losses = append(r.losses, l)
	}
	opts.OnWrite = func(w proxy.Write) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.writes = append(r.writes, w)
	}
	var err error
	r.proxy, err = proxy.Start(opts)
	must(t, err)
	t.Cleanup(func() { must(t, r.proxy.Close()) })
	r.grant = r.proxy.Grant(middleware...)
	r.program = connect(t, r.grant.Config())
	return r
}

func connect(t testing.TB, cfg *rest.Config) client.WithWatch {
	t.Helper()
	cfg.UserAgent = "operator"
	c, err := client.NewWithWatch(cfg, client.Options{})
	must(t, err)
	return c
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) blank() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "test.example/v1", "kind": "Widget",
		"metadata": map[string]any{"namespace": r.Namespace, "name": "w"},
	}}
}

// widget has the rival create the Widget, and returns the program's copy.
func (r *rig) widget() *unstructured.Unstructured {
	r.t.Helper()
	r.Create(set(r.blank(), "spec.color", "red"))
	return r.read(r.program)
}

func (r *rig) read(c client.Client) *unstructured.Unstructured {
	r.t.Helper()
	w := r.blank()
	must(r.t, c.Get(r.t.Context(), client.ObjectKeyFromObject(w), w))
	return w
}

// edit is the rival's merge patch of the Widget.
func (r *rig) edit(patch string) {
	r.t.Helper()
	must(r.t, r.Client.Patch(r.t.Context(), r.blank(), mergePatch(patch), client.FieldOwner("kubectl-edit")))
}

func mergePatch(patch string) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(patch))
}

func set(w *unstructured.Unstructured, path string, value any) *unstructured.Unstructured {
	if err := unstructured.SetNestedField(w.Object, value, strings.Split(path, ".")...); err != nil {
		panic(err)
	}
	return w
}

// wantStored checks fields of the stored Widget. A nil value means absent.
func (r *rig) wantStored(want map[string]any) {
	r.t.Helper()
	stored := r.read(r.Client)
	for path, value := range want {
		if got, _, _ := unstructured.NestedFieldNoCopy(stored.Object, strings.Split(path, ".")...); got != value {
			r.t.Errorf("%s is %v, want %v", path, got, value)
		}
	}
}

// wantConflict checks that err is the server's conflict, with words after it.
func wantConflict(t testing.TB, err error, words ...string) {
	t.Helper()
	if !apierrors.IsConflict(err) {
		t.Fatalf("got %v, want a conflict", err)
	}
	_, added, _ := strings.Cut(err.Error(), modified+": ")
	for _, word := range words {
		if !strings.Contains(added, word) {
			t.Errorf("%q does not follow the server's words in: %v", word, err)
		}
	}
}

func (r *rig) lastWrite() proxy.Write {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writes[len(r.writes)-1]
}

func (r *rig) lastConflict() proxy.Conflict {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conflicts[len(r.conflicts)-1]
}
