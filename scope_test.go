package truce_test

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

func cacheBy(obj client.Object, by cache.ByObject) func(*manager.Options) {
	return func(options *manager.Options) { options.Cache.ByObject = map[client.Object]cache.ByObject{obj: by} }
}

func TestSelectorsAndIndexesFollowAWrite(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget(label("tier", "a"))
	must(t, o.c.Create(t.Context(), o.widget("other")))
	// The index is added when the overlay already has content.
	must(t, o.mgr.GetFieldIndexer().IndexField(t.Context(), w, "color", byColor))
	equal(t, "red at first", o.names(client.MatchingFields{"color": "red"}), []string{"other", "w"})

	for _, value := range []string{"b", "c"} {
		old := w.DeepCopy()
		w.Spec.Color, w.Labels["tier"] = value, value
		must(t, o.c.Update(t.Context(), w))
		equal(t, "the new label", o.names(client.MatchingLabels{"tier": value}), []string{"w"})
		equal(t, "the old label", o.names(client.MatchingLabels(old.Labels)), nil)
		equal(t, "the new color", o.names(client.MatchingFields{"color": value}, client.InNamespace(o.Namespace)), []string{"w"})
		equal(t, "the old colors", append(o.names(client.MatchingFields{"color": "red"}), o.names(client.MatchingFields{"color": "b"}, client.MatchingLabels{"tier": "c"})...), []string{"other"})
	}
	o.wantRequests(reads, 0)
}

func TestACacheFilteredByLabel(t *testing.T) {
	t.Parallel()
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Label: labels.SelectorFromSet(labels.Set{"mine": "yes"})}))
	w, outside := o.frozenWidget(label("mine", "yes")), o.widget("outside")
	must(t, o.c.Create(t.Context(), outside))
	o.wantGone("outside", &widget{})
	equal(t, "the widgets", o.names(truce.WaitForCache(o.Timeout)), []string{"w"})

	outside.Labels, w.Labels = w.Labels, nil
	must(t, o.c.Update(t.Context(), w))
	must(t, o.c.Update(t.Context(), outside))
	o.wantGone("w", &widget{})
	equal(t, "the widgets", o.names(), []string{"outside"})
	o.wantRequests(reads, 0)

	must(t, o.c.DeleteAllOf(t.Context(), w, client.InNamespace(o.Namespace), client.MatchingLabels{"mine": "yes"}))
	equal(t, "the widgets after a live list", o.names(), nil)
}

func TestACacheFilteredByField(t *testing.T) {
	t.Parallel()
	for _, selector := range []string{"spec.nodeName=here", "spec.nodeName!=", "spec.hostNetwork=false", "metadata.name=in"} {
		t.Run(selector, func(t *testing.T) {
			o := startWith(t, cacheBy(&corev1.Pod{}, cache.ByObject{Field: fields.ParseSelectorOrDie(selector)}))
			o.freeze("pods", &corev1.Pod{})
			in, out := o.pod("in"), o.pod("out")
			in.Spec.NodeName, out.Spec.HostNetwork = "here", true
			must(t, o.c.Create(t.Context(), in))
			must(t, o.c.Create(t.Context(), out))

			var got, want corev1.PodList
			must(t, o.c.List(t.Context(), &got))
			must(t, o.Client.List(t.Context(), &want, client.InNamespace(o.Namespace), client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie(selector)}))
			if len(got.Items) != 1 || len(want.Items) != 1 || got.Items[0].Name != want.Items[0].Name {
				t.Errorf("the cache lists %v, and the server %v", got.Items, want.Items)
			}
			o.wantRequests(reads, 0)
			must(t, o.c.Delete(t.Context(), in, client.GracePeriodSeconds(0)))
			o.wantGone("in", &corev1.Pod{})
		})
	}
}

func TestACacheOfSeveralNamespaces(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	second, unwatched := env.NewNamespace(), env.NewNamespace()
	o := startOn(t, env, func(options *manager.Options) { options.Cache.DefaultNamespaces[second] = cache.Config{} })
	o.freeze("widgets", &widget{})
	for name, namespace := range map[string]string{"a": o.Namespace, "b": second, "c": unwatched} {
		must(t, o.c.Create(t.Context(), &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}))
	}
	equal(t, "all", o.names(), []string{"a", "b"})
	equal(t, "the second", o.names(client.InNamespace(second)), []string{"b"})

	must(t, o.c.DeleteAllOf(t.Context(), &widget{}, client.InNamespace(second)))
	equal(t, "the first", o.names(client.InNamespace(o.Namespace)), []string{"a"})
	o.wantRequests(reads, 0)
	equal(t, "all", o.names(), []string{"a"})
	o.wantRequests(reads, 1)
}

func TestACacheOfTheWholeCluster(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) { options.Cache.DefaultNamespaces = nil })
	ctx, elsewhere := t.Context(), client.ObjectKey{Namespace: o.NewNamespace(), Name: "w"}
	o.Create(&widget{ObjectMeta: metav1.ObjectMeta{Namespace: elsewhere.Namespace, Name: "w"}})
	must(t, o.c.Delete(ctx, o.frozenWidget()))
	o.wantGone("w", &widget{})
	must(t, o.c.Get(ctx, elsewhere, &widget{}))

	// The cache ignores the namespace in the key of a cluster-scoped object.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}
	o.freeze("nodes", node)
	must(t, o.c.Create(ctx, node))
	must(t, o.c.Get(ctx, o.key(node.Name), node))
	must(t, o.c.Delete(ctx, node))
	o.wantGone(node.Name, &corev1.Node{})
}

func TestOwnWritesPassTheCachesTransform(t *testing.T) {
	t.Parallel()
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}))
	o.freeze("widgets", &widget{})
	w := o.widget("w")
	w.Spec.Payload = "large"
	must(t, o.c.Create(t.Context(), w))
	equal(t, "the caller's payload", w.Spec.Payload, "large")
	equal(t, "the cached payload", o.get("w").Spec.Payload, "")

	must(t, o.c.DeleteAllOf(t.Context(), w, client.InNamespace(o.Namespace), client.MatchingLabels{"no": "match"}))
	equal(t, "the payload after a live list", o.get("w").Spec.Payload, "")
}

func dropPayload(obj any) (any, error) {
	if w, ok := obj.(*widget); ok {
		w.Spec.Payload = ""
		delete(w.Annotations, "bulky")
	}
	if u, ok := obj.(*untyped); ok {
		unstructured.RemoveNestedField(u.Object, "spec", "payload")
	}
	return obj, nil
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAnInformerThatStartsDuringAWrite(t *testing.T) {
	t.Parallel()
	o := start(t)
	gate, created := o.PauseRequest(trucetest.Match{Verbs: trucetest.Create}), make(chan error, 1)
	go func() { created <- o.c.Create(t.Context(), o.widget("w")) }()
	gate.Wait()
	o.freeze("widgets", &widget{})
	gate.Open()
	must(t, <-created)
	o.get("w")
	o.wantRequests(reads, 0)
}

// From the second Get of a type on, Truce reads the informer without the cache's help.
func TestEveryGetIsAsTheCacheWouldGiveIt(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget(label("a", "b"))
	want := &widget{}
	must(t, o.mgr.GetCache().Get(t.Context(), o.key("w"), want))
	for range 2 {
		got := o.widget("stale")
		finalizers("example.com/left-over")(got)
		must(t, o.c.Get(t.Context(), o.key("w"), got))
		equal(t, "the widget", got, want)
		got.Labels["a"] = "changed by the caller"
	}
	err := o.c.Get(t.Context(), client.ObjectKey{Namespace: "other", Name: "w"}, &widget{})
	equal(t, "the cache's error for another namespace", err != nil && strings.Contains(err.Error(), "unknown namespace"), true)
}
