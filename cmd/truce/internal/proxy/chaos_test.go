package proxy_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/chaos"
	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// The seeds are fixed: users put them in their scripts.
func TestChaosEndsAnOpenWatch(t *testing.T) {
	t.Parallel()
	// The stalls take real time, so they all begin before any is waited for.
	begin := func(seed uint64, want string) (*rig, watch.Interface, string) {
		env, injector, told := cluster.Env(t), &fault.Injector{}, make(chan string, 1)
		chaos.Start(t.Context(), injector, chaos.Options{Seed: seed, OnFault: func(_ wire.Target, what string) { told <- what }})
		r := rigOn(t, env, proxy.Options{Upstream: injector.Config(env.Config)})
		before := r.widget().GetResourceVersion()
		events := r.watchWidgets(before)
		must(t, r.program.Patch(t.Context(), r.blank(), mergePatch(label)))
		if len(told) == 0 || <-told != want {
			t.Fatalf("under seed %d it is no longer so that %s", seed, want)
		}
		return r, events, before
	}
	_, released, _ := begin(30, "the watch stalls")
	r, cut, before := begin(25, "the watch stalls, then breaks")
	_, expired, _ := begin(23, "the watch stalls, then expires")

	if e := <-released.ResultChan(); e.Type != watch.Modified {
		t.Errorf("the released watch gave %v, want the write", e)
	}
	for e := range cut.ResultChan() {
		// client-go reports some broken connections as an event of its own making.
		if e.Type != watch.Error || apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
			t.Errorf("the cut watch gave %v", e)
		}
	}
	if e := <-r.watchWidgets(before).ResultChan(); e.Type != watch.Modified {
		t.Errorf("the resumed watch gave %v, want the write that the cut one lost", e)
	}
	if e := <-expired.ResultChan(); e.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
		t.Errorf("the expired watch gave %v, want 410", e)
	}
}

// watchWidgets watches through the proxy, from version on.
func (r *rig) watchWidgets(version string) watch.Interface {
	r.t.Helper()
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "test.example/v1", "kind": "WidgetList"}}
	opts := &metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(r.Timeout.Seconds()))}
	w, err := r.program.Watch(r.t.Context(), list, client.InNamespace(r.Namespace), &client.ListOptions{Raw: opts})
	must(r.t, err)
	r.t.Cleanup(w.Stop)
	return w
}
