package echo_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/echo"
	"github.com/truce-k8s/truce/internal/wire"
)

type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

var (
	own   = reconcile.Request{NamespacedName: types.NamespacedName{Name: "own"}}
	other = reconcile.Request{NamespacedName: types.NamespacedName{Name: "other"}}
)

// recorder is a priority queue that lists what it is given.
type recorder struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	added []string
}

func (r *recorder) Add(request reconcile.Request) { r.added = append(r.added, request.Name) }

func (r *recorder) AddWithOpts(_ priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, request := range requests {
		r.Add(request)
	}
}

func (r *recorder) want(t *testing.T, when string, names ...string) {
	t.Helper()
	if diff := cmp.Diff(names, r.added); diff != "" {
		t.Errorf("%s (-want +got):\n%s", when, diff)
	}
	r.added = nil
}

// update is a write of version 1 to version 2, by a reconcile of the object with the UID "parent".
func update(uid, sent, stored string) echo.Write {
	body := func(version int, spec string) wire.Body {
		return wire.ParseBody("application/yaml", fmt.Appendf(nil,
			`{apiVersion: v1, kind: Pod, metadata: {name: p, uid: %s, resourceVersion: "%d", ownerReferences: [{uid: parent, controller: true}]}, spec: %s}`, uid, version, spec))
	}
	target := wire.Target{Verb: wire.Update, Resource: corev1.SchemeGroupVersion.WithResource("pods")}
	return echo.Write{Target: target, Sent: body(1, sent), Answer: body(2, stored), Reconciled: "parent"}
}

func deliver(f *echo.Filter, q workQueue, uid, from string, handle func(workQueue)) {
	at := func(version string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid), ResourceVersion: version}}
	}
	f.Handler(handler.Funcs{UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q workQueue) { handle(q) }}).
		Update(context.Background(), event.UpdateEvent{ObjectOld: at(from), ObjectNew: at("2")}, q)
}

func addBoth(q workQueue) { q.Add(own); q.Add(other) }

func TestWhatTheServerMayChangeInAnEcho(t *testing.T) {
	for name, tt := range map[string]struct {
		uid, sent, stored string
		dropped           bool
	}{
		"nothing":                        {"parent", `{size: 1}`, `{size: 1}`, true},
		"a zero, which it leaves out":    {"parent", `{size: 0, ports: []}`, `{}`, true},
		"a value":                        {"parent", `{size: 1}`, `{size: 3}`, false},
		"a field of the reconciled one":  {"parent", `{}`, `{size: 3}`, false},
		"a child's defaults":             {"child", `{ports: [{port: 1, target: 0}]}`, `{ports: [{port: 1, target: 1}], type: a}`, true},
		"a child's sidecar":              {"child", `{containers: [a]}`, `{containers: [a, b]}`, false},
		"a child's data":                 {"child", `{}`, `{}, data: {a: b}`, false},
		"a child's value":                {"child", `{ports: [{port: 1}]}`, `{ports: [{port: 2}]}`, false},
		"a child's item, which it drops": {"child", `{ports: [1, 2]}`, `{ports: [1]}`, false},
	} {
		f, q := echo.NewFilter(), &recorder{}
		run := f.Begin(own.NamespacedName)
		run.Wrote(update(tt.uid, tt.sent, tt.stored))
		run.End(false)
		deliver(f, q, tt.uid, "1", addBoth)
		q.want(t, name, map[bool][]string{true: {"other"}, false: {"own", "other"}}[tt.dropped]...)
	}
}

func TestAnEarlyEventWaitsForTheEndOfItsReconcile(t *testing.T) {
	for name, tt := range map[string]struct {
		from   string
		failed bool
		want   []string
	}{
		"an echo":                           {from: "1"},
		"an echo of a reconcile that fails": {from: "1", failed: true, want: []string{"own"}},
		"a relist that spans another write": {from: "0", want: []string{"own"}},
	} {
		f, q := echo.NewFilter(), &recorder{}
		run := f.Begin(own.NamespacedName)
		deliver(f, q, "child", tt.from, addBoth)
		q.want(t, name+", while it runs", "other")
		run.Wrote(update("child", `{}`, `{}`))
		run.End(tt.failed)
		q.want(t, name, tt.want...)
	}
}

func TestARequestWithAnotherCausePasses(t *testing.T) {
	f, q := echo.NewFilter(), &recorder{}
	run := f.Begin(own.NamespacedName)
	run.Wrote(update("child", `{}`, `{}`))
	run.End(false)

	var kept workQueue
	deliver(f, q, "child", "1", func(q workQueue) { kept = q; q.Add(own) })
	q.want(t, "the echo itself")
	kept.Add(own)
	q.want(t, "after the handler has returned", "own")
	deliver(f, q, "child", "1", func(q workQueue) { q.AddAfter(own, time.Second) })
	q.want(t, "with a delay", "own")

	next := f.Begin(own.NamespacedName)
	next.End(false)
	run.Wrote(update("child", `{}`, `{}`))
	deliver(f, q, "child", "1", addBoth)
	q.want(t, "after the next reconcile", "own", "other")
}
