package proxy_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/trucetest"
)

func (r *rig) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name, Labels: map[string]string{"app": "web"}}}
}

// watch lists ConfigMaps through the proxy and watches from there, as an informer does.
func (r *rig) watch(contentType string, opts metav1.ListOptions) watch.Interface {
	r.t.Helper()
	cfg := r.grant.Config()
	cfg.ContentType = contentType
	maps := kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps(r.Namespace)
	list, err := maps.List(r.t.Context(), opts)
	must(r.t, err)
	opts.ResourceVersion = list.ResourceVersion
	w, err := maps.Watch(r.t.Context(), opts)
	must(r.t, err)
	r.t.Cleanup(w.Stop)
	return w
}

func TestAResponseWaitsForItsEvent(t *testing.T) {
	writes := map[string]func(*rig, *corev1.ConfigMap) error{
		"create": func(r *rig, _ *corev1.ConfigMap) error { return r.program.Create(r.t.Context(), r.configMap("new")) },
		"patch": func(r *rig, m *corev1.ConfigMap) error {
			return r.program.Patch(r.t.Context(), m, mergePatch(fmt.Sprintf(`{"data": {"long": %q}}`, strings.Repeat("x", 100<<10))))
		},
		"leaving the selector": func(r *rig, m *corev1.ConfigMap) error {
			m.Labels = nil
			return r.program.Update(r.t.Context(), m)
		},
		"delete": func(r *rig, m *corev1.ConfigMap) error { return r.program.Delete(r.t.Context(), m) },
		"delete of the collection": func(r *rig, m *corev1.ConfigMap) error {
			return r.program.DeleteAllOf(r.t.Context(), m, client.InNamespace(r.Namespace))
		},
		"removing the last finalizer": func(r *rig, _ *corev1.ConfigMap) error {
			return r.program.Patch(r.t.Context(), r.configMap("dying"), mergePatch(`{"metadata": {"finalizers": null}}`))
		},
	}
	for _, contentType := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		for name, write := range writes {
			t.Run(name+" in "+contentType, func(t *testing.T) {
				r := newRig(t)
				m, dying := r.configMap("m"), r.configMap("dying")
				dying.Finalizers = []string{"test.example/keep"}
				r.Create(m, dying)
				must(t, r.Client.Delete(t.Context(), dying))
				r.watch(contentType, metav1.ListOptions{LabelSelector: "app=web"})
				events := r.Events("configmaps")
				events.Hold()

				done := make(chan error, 1)
				go func() { done <- write(r, m) }()
				r.Eventually(func() error {
					if events.Pending() == 0 {
						return errors.New("no event yet")
					}
					return nil
				})
				// Another request comes and goes while this one waits.
				must(t, r.program.List(t.Context(), &corev1.SecretList{}, client.InNamespace(r.Namespace)))
				if len(done) > 0 {
					t.Fatalf("answered before the event: %v", <-done)
				}
				events.Release()
				must(t, <-done)
				if got := r.lastWrite().Hold; got != proxy.Delivered {
					t.Errorf("the hold ended as %s", got)
				}
			})
		}
	}
}

func TestAResponseDoesNotWaitForAnEventThatWillNotCome(t *testing.T) {
	r := newRig(t)
	old := r.configMap("old")
	r.Create(old)
	r.watch("", metav1.ListOptions{LabelSelector: "app=other"})
	r.watch("", metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", "old").String()})
	r.Events("configmaps").Hold()

	elsewhere := r.configMap("old")
	elsewhere.Namespace = r.NewNamespace()
	for _, m := range []*corev1.ConfigMap{r.configMap("unselected"), elsewhere} {
		must(t, r.program.Create(t.Context(), m))
		if got := r.lastWrite().Hold; got != proxy.NotHeld {
			t.Errorf("the hold for %s ended as %s", m.Name, got)
		}
	}
	must(t, r.program.Delete(t.Context(), old, client.DryRunAll))
	if got := r.lastWrite(); got.Hold != proxy.NotHeld {
		t.Errorf("a dry run was held: %+v", got)
	}
	must(t, r.program.Update(t.Context(), old))
	if got := r.lastWrite().Hold; got != proxy.Delivered {
		t.Errorf("the hold for a write that changes nothing ended as %s", got)
	}
}

func TestTheHoldIsBounded(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Hold: 50 * time.Millisecond})
	r.watch("", metav1.ListOptions{})
	r.Events("configmaps").Hold()
	must(t, r.program.Create(t.Context(), r.configMap("m")))
	if w := r.lastWrite(); w.Hold != proxy.GaveUp || w.Held < 50*time.Millisecond {
		t.Errorf("got %+v", w)
	}
}

func TestTheHoldEndsWithTheWatch(t *testing.T) {
	r := newRig(t)
	w := r.watch("", metav1.ListOptions{})
	r.Events("configmaps").Hold()
	r.After(trucetest.Match{Verbs: trucetest.Create}, func() error { w.Stop(); return nil })
	must(t, r.program.Create(t.Context(), r.configMap("m")))
	if w := r.lastWrite(); w.Hold == proxy.Delivered || w.Held >= time.Minute {
		t.Errorf("got %+v", w)
	}
}

func TestASlowWatcherStallsNobodyElse(t *testing.T) {
	r := newRig(t)
	// This one is never read, and its small window is soon full.
	slow := r.httpClient()
	slow.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	resp, err := slow.Do(r.request(http.MethodGet, "/api/v1/namespaces/"+r.Namespace+"/configmaps?watch=true", nil))
	must(t, err)
	defer resp.Body.Close()
	healthy := r.watch("", metav1.ListOptions{})

	for i := range 8 {
		m := r.configMap(fmt.Sprint("m", i))
		m.Data = map[string]string{"long": strings.Repeat("x", 100<<10)}
		must(t, r.program.Create(t.Context(), m))
		if got := (<-healthy.ResultChan()).Object.(*corev1.ConfigMap).Name; got != m.Name {
			t.Fatalf("the healthy watch got %s, want %s", got, m.Name)
		}
		if w := r.lastWrite(); w.Hold != proxy.GaveUp || w.Held >= time.Minute {
			t.Fatalf("write %d: got %+v, want it to give up on the slow watch before the bound", i, w)
		}
	}
}

func TestANamespacesDeletionIsHeldOnlyForItsEvents(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Hold: 20 * time.Second})
	name := r.NewNamespace()
	namespaces := kubernetes.NewForConfigOrDie(r.grant.Config()).CoreV1().Namespaces()
	w, err := namespaces.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	must(t, err)
	defer w.Stop()
	check := func(what string, err error) {
		t.Helper()
		if got := r.lastWrite().Hold; err != nil || got != proxy.Delivered {
			t.Fatalf("%s: %v, and the hold ended as %s", what, err, got)
		}
	}
	check("delete", namespaces.Delete(t.Context(), name, metav1.DeleteOptions{}))
	ns, err := namespaces.Patch(t.Context(), name, types.MergePatchType, []byte(label), metav1.PatchOptions{})
	check("patch", err)
	ns.Spec.Finalizers = nil
	_, err = namespaces.Finalize(t.Context(), ns, metav1.UpdateOptions{})
	check("finalize", err)
}
