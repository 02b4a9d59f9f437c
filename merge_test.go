package truce_test

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

func color(name string) func(*widget) { return func(w *widget) { w.Spec.Color = name } }

func increment(w *widget) { w.Status.Count++ }

func controlledBy(name string) func(*widget) {
	return func(w *widget) {
		w.OwnerReferences = append(w.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name), Controller: ptr.To(true)})
	}
}

func observed(generation int64, name string) func(*widget) {
	return func(w *widget) { w.Status.ObservedGeneration = generation; addCondition(name)(w) }
}

// update applies change to w, and sends the parts that it changed, or both if none.
func (o *operator) update(w *widget, change func(*widget)) error {
	before := w.DeepCopy()
	change(w)
	if fmt.Sprint(before.Status) != fmt.Sprint(w.Status) {
		return o.c.Status().Update(o.t.Context(), w)
	}
	return o.c.Update(o.t.Context(), w)
}

// rivalAs changes w, and its status, under a field manager's name.
func (o *operator) rivalAs(manager string, w *widget, change func(*widget)) {
	o.t.Helper()
	stored := o.stored(w.Name)
	change(stored)
	status := stored.Status
	must(o.t, o.Client.Update(o.t.Context(), stored, client.FieldOwner(manager)))
	stored.Status = status
	must(o.t, o.Client.Status().Update(o.t.Context(), stored, client.FieldOwner(manager)))
}

func TestRulesBesideTheTable(t *testing.T) {
	t.Parallel()
	ready := func(status metav1.ConditionStatus, second int64) func(*widget) {
		return func(w *widget) {
			w.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: status, Reason: "Tested", LastTransitionTime: metav1.Unix(second, 0)}}
		}
	}
	nothing := func(*widget) {}
	tests := []struct {
		name         string
		theirs, ours func(*widget)
		manager      string
		rule         string
	}{
		{name: "equal increments are no agreement", theirs: increment, ours: increment, rule: "status-changed"},
		{name: "equal specs are no agreement", theirs: color("blue"), ours: color("blue"), rule: "spec-changed"},
		{name: "one finalizer added twice", theirs: finalizers("example.com/a"), ours: finalizers("example.com/a")},
		{name: "one condition, equal but for its time", theirs: ready("True", 1), ours: ready("True", 2)},
		{name: "one condition, different", theirs: ready("False", 1), ours: ready("True", 1), rule: "same-field"},
		{name: "equal observed generations", theirs: observed(1, "A"), ours: observed(1, "B")},
		{name: "different observed generations", theirs: observed(2, "A"), ours: observed(1, "B"), rule: "same-field"},
		{name: "two controllers", theirs: controlledBy("a"), ours: controlledBy("b"), rule: "two-controllers"},
		{name: "no change, against a change of the same part", theirs: label("a", "b"), ours: nothing, rule: "no-change"},
		{name: "no change, against a change of the other part", theirs: increment, ours: nothing},
		{name: "a former leader's status", theirs: increment, manager: ourManager, ours: color("blue"), rule: "own-manager"},
		{name: "a former leader's condition", theirs: addCondition("A"), manager: ourManager, ours: addCondition("B"), rule: "own-manager"},
		{name: "a former leader's annotation", theirs: func(w *widget) { w.Annotations = map[string]string{"id": "1"} }, manager: ourManager, ours: increment, rule: "own-manager"},
		{name: "a label that someone removed", theirs: func(w *widget) { w.Labels = nil }, ours: increment, rule: "unknown-remover"},
		{name: "a finalizer that its own controller removed", theirs: func(w *widget) { w.Finalizers = nil }, ours: increment},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			o := start(t, merging)
			w := o.frozenWidget(label("old", "yes"), finalizers("example.com/old"))
			if tt.manager == "" {
				tt.manager = "rival"
			}
			o.rivalAs(tt.manager, w, tt.theirs)
			before := o.stored("w")
			err := o.update(w, tt.ours)
			if tt.rule != "" {
				refused(t, err, tt.rule)
				equal(t, "the stored widget", o.stored("w"), before)
				return
			}
			must(t, err)
			w.TypeMeta = metav1.TypeMeta{}
			equal(t, "the caller's widget", w, o.stored("w"))
			if len(w.Finalizers) > 2 || len(before.Status.Conditions) > 0 && w.Status.Conditions[0] != before.Status.Conditions[0] {
				t.Errorf("their change was repeated or replaced: %+v", w)
			}
		})
	}
}

func TestLifecycleChangesRefuse(t *testing.T) {
	t.Parallel()
	t.Run("recreated", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		must(t, o.Client.Delete(t.Context(), o.widget("w")))
		o.Create(o.widget("w"))
		refused(t, o.update(w.DeepCopy(), increment), "recreated")
		// Without a UID, only the base tells.
		w.UID = ""
		refused(t, o.update(w, increment), "recreated")
		equal(t, "the UID that is read next", o.get("w").UID, o.stored("w").UID)
	})
	t.Run("being deleted", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget(finalizers("example.com/a"))
		must(t, o.Client.Delete(t.Context(), o.widget("w")))
		refused(t, o.update(w, increment), "deleting")
	})
	t.Run("deleted between the conflict and the read", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, label("a", "b"))
		o.After(writes, func() error { return o.Client.Delete(t.Context(), o.widget("w")) })
		refused(t, o.update(w, increment), "deleted")
		o.wantGone("w", &widget{})
	})
}

func TestChangesThatCannotBeSeenRefuse(t *testing.T) {
	t.Parallel()
	t.Run("a spec that was changed and changed back", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, color("blue"))
		o.rival(w, color("red"))
		equal(t, "their fields", refused(t, o.update(w, increment), "spec-changed").Theirs, []string{"metadata.generation"})
	})
	t.Run("a lock that was taken and given back", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, label("lock", "theirs"))
		o.rival(w, func(w *widget) { w.Labels = nil })
		refused(t, o.update(w, label("lock", "ours")), "writes-labels")
	})
	t.Run("a field of spec that the Go type lacks", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		must(t, o.Client.Patch(t.Context(), o.widget("w"), mergePatch(`{"spec":{"extra":"x"}}`)))
		refused(t, o.update(w, color("blue")), "spec-changed")
	})
}

func TestKindsWithoutASpecField(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	ctx := t.Context()
	secret := &corev1.Secret{ObjectMeta: o.meta("s"), StringData: map[string]string{"password": "first-value"}}
	lease := &coordinationv1.Lease{ObjectMeta: o.meta("l")}
	must(t, o.c.Create(ctx, secret))
	must(t, o.c.Create(ctx, lease))

	must(t, trucetest.Edit(o.Env, secret, func(s *corev1.Secret) { s.Data["password"] = []byte("their-value") }))
	secret.Data["token"] = []byte("our-value")
	conflict := refused(t, o.c.Update(ctx, secret), "spec-changed")
	equal(t, "the text", conflict.Error(), `Operation cannot be fulfilled on secrets "s": `+modified+
		`: not merged (spec-changed): the spec changed since the object was read; "rival" changed data.password; this write changes data.token`)
	if all := fmt.Sprintf("%#v", conflict); strings.Contains(all, "-value") || strings.Contains(all, "LXZhbHVl") {
		t.Errorf("the error holds a Secret's value: %s", all)
	}

	must(t, trucetest.Edit(o.Env, lease, func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = ptr.To("them") }))
	lease.Spec.HolderIdentity = ptr.To("us")
	refused(t, o.c.Update(ctx, lease), "spec-changed")
}

func TestStatusOnTheMainResource(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	t.Run("is written where it has no subresource", func(t *testing.T) {
		g := &testapi.Gadget{ObjectMeta: o.meta("g")}
		must(t, o.c.Create(t.Context(), g))
		must(t, trucetest.Edit(o.Env, g, func(g *testapi.Gadget) { g.Labels = map[string]string{"a": "b"} }))
		g.Status.Count = 1
		must(t, o.c.Update(t.Context(), g))
		equal(t, "count and label", fmt.Sprint(g.Status.Count, g.Labels), "1 map[a:b]")
	})
	t.Run("is no change of ours where it has one", func(t *testing.T) {
		o := o.in(t)
		w := o.frozenWidget()
		o.rivalStatus(w, increment)
		w.Status.Count, w.Spec.Color = 9, "blue"
		must(t, o.c.Update(t.Context(), w))
		equal(t, "count and color", fmt.Sprint(w.Status.Count, " ", w.Spec.Color), "1 blue")
	})
}

func TestAMergeKeepsWhatTheCallerCannotSee(t *testing.T) {
	t.Parallel()
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}), merging)
	w := o.frozenWidget(func(w *widget) {
		w.Spec.Payload, w.Spec.Size, w.Annotations = "large", math.MaxInt64-1, map[string]string{"bulky": "x"}
	})
	must(t, o.Client.Status().Patch(t.Context(), o.widget("w"), mergePatch(`{"status":{"extra":"theirs","total":9007199254740993}}`)))
	stale := w.DeepCopy()
	must(t, o.update(w, finalizers("example.com/a")))

	stored := untypedWidget()
	must(t, o.Client.Get(t.Context(), o.key("w"), stored))
	equal(t, "the spec", stored.Object["spec"].(map[string]any), map[string]any{"color": "red", "payload": "large", "size": int64(math.MaxInt64 - 1)})
	equal(t, "the status", stored.Object["status"].(map[string]any), map[string]any{"extra": "theirs", "total": int64(9007199254740993)})
	equal(t, "the annotations", stored.GetAnnotations(), map[string]string{"bulky": "x"})
	equal(t, "the caller's version", w.ResourceVersion, stored.GetResourceVersion())

	// A copy of a transformed read is compared after the transform too.
	must(t, o.update(stale, color("blue")))
	equal(t, "the payload", o.stored("w").Spec.Payload, "large")

	w = o.get("w")
	o.rival(w, label("a", "b"))
	refused(t, o.update(w, func(w *widget) { w.Spec.Payload = "new" }), "hidden-field")
}

func TestAStoredZeroIsNotHidden(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	o.Create(o.widget("w"))
	must(t, o.Client.Patch(t.Context(), o.widget("w"), mergePatch(`{"spec":{"size":0}}`)))
	w := o.get("w")
	must(t, o.Client.Patch(t.Context(), o.widget("w"), mergePatch(`{"metadata":{"labels":{"a":"b"}}}`)))
	must(t, o.update(w, func(w *widget) { w.Spec.Size = 3 }))
	equal(t, "the size", o.stored("w").Spec.Size, 3)
}

func TestOwnWritesAreNoFormerLeaders(t *testing.T) {
	t.Parallel()
	siblings := map[string]func(o *operator, w *widget) error{
		"update": func(o *operator, w *widget) error { return o.update(w, addCondition("A")) },
		"merge patch": func(o *operator, w *widget) error {
			patch := client.MergeFrom(w.DeepCopy())
			addCondition("A")(w)
			return o.c.Status().Patch(t.Context(), w, patch)
		},
		"JSON patch": func(o *operator, w *widget) error {
			return o.c.Status().Patch(t.Context(), w, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status","value":{"conditions":[{"type":"A","status":"True"}]}}]`)))
		},
		"apply": func(o *operator, _ *widget) error {
			intent := untypedWidget()
			intent.SetNamespace(o.Namespace)
			intent.SetName("w")
			setCondition("A").apply(intent)
			return o.c.Status().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(intent), client.FieldOwner(ourManager))
		},
		"Mutate": func(o *operator, w *widget) error {
			return truce.SetCondition(t.Context(), o.c, w, condition("A", "True"))
		},
	}
	for name, sibling := range siblings {
		t.Run(name, func(t *testing.T) {
			o := start(t, merging)
			w := o.frozenWidget(label("old", "yes"))
			first := o.get("w")
			must(t, sibling(o, first))
			must(t, o.c.Patch(t.Context(), first, mergePatch(`{"metadata":{"labels":{"old":null}}}`)))
			must(t, o.update(w, addCondition("B")))
			equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"A", "B"})
		})
	}
	t.Run("a sibling whose answer is still on its way", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		gate := o.PauseResponse(writes)
		var sibling sync.WaitGroup
		sibling.Go(func() { _ = o.update(w.DeepCopy(), addCondition("A")) })
		gate.Wait()
		o.After(reads, func() error { gate.Open(); return nil })
		must(t, o.update(o.get("w"), addCondition("B")))
		sibling.Wait()
		equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"A", "B"})
	})
	t.Run("the manager is the one that a wrapper chose", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rivalAs("wrapped", w, addCondition("A"))
		addCondition("B")(w)
		refused(t, client.WithFieldOwner(o.c, "wrapped").Status().Update(t.Context(), w), "own-manager")
	})
}

func TestMergingIsBounded(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	w, round := o.frozenWidget(), 0
	o.Before(trucetest.Match{Verbs: trucetest.Update, Times: trucetest.Forever}, func() error {
		round++
		return trucetest.Edit(o.Env, w, label("round", fmt.Sprint(round)))
	})
	refused(t, o.update(w.DeepCopy(), increment), "contended")
	o.wantRequests(writes, 6)
}

func TestFailuresDuringAMerge(t *testing.T) {
	t.Parallel()
	t.Run("their version cannot be read", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, label("a", "b"))
		o.FailRequest(reads, http.StatusServiceUnavailable)
		refused(t, o.update(w, increment), "unreadable")
	})
	t.Run("the merged write is rejected", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, label("a", "b"))
		version := w.ResourceVersion
		err := o.update(w, func(w *widget) { w.Status.Count = testapi.MaxCount + 1 })
		refused(t, err, "rejected")
		equal(t, "the caller's version", w.ResourceVersion, version)
		equal(t, "the rerun meets the server's own answer", apierrors.IsInvalid(o.update(o.get("w"), func(w *widget) { w.Status.Count = testapi.MaxCount + 1 })), true)
	})
	t.Run("a dry run is merged, and stores nothing", func(t *testing.T) {
		o := start(t, merging)
		w := o.frozenWidget()
		o.rival(w, label("a", "b"))
		w.Spec.Color = "blue"
		must(t, o.c.Update(t.Context(), w, client.DryRunAll))
		equal(t, "the colors", []string{w.Spec.Color, o.get("w").Spec.Color, o.stored("w").Spec.Color}, []string{"blue", "red", "red"})
	})
}

func TestBases(t *testing.T) {
	t.Parallel()
	readers := map[string]func(o *operator) client.Object{
		"a cached Get": func(o *operator) client.Object { return o.get("w") },
		"a cached List": func(o *operator) client.Object {
			var list testapi.WidgetList
			must(o.t, o.c.List(t.Context(), &list))
			return &list.Items[0]
		},
		"a List by label": func(o *operator) client.Object {
			o.Create(o.widget("other"))
			o.Eventually(func() error { return is(len(o.names(client.HasLabels{"none"})), 0) })
			var list testapi.WidgetList
			must(o.t, o.c.List(t.Context(), &list, client.MatchingLabels{"find": "me"}))
			return &list.Items[0]
		},
		"a live Get": func(o *operator) client.Object {
			u := untypedWidget()
			must(o.t, o.c.Get(t.Context(), o.key("w"), u))
			return u
		},
		"a live List": func(o *operator) client.Object {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(testapi.GroupVersion.WithKind("WidgetList"))
			must(o.t, o.c.List(t.Context(), list, client.InNamespace(o.Namespace)))
			return &list.Items[0]
		},
		"the API reader": func(o *operator) client.Object {
			w := &widget{}
			must(o.t, o.mgr.GetAPIReader().Get(t.Context(), o.key("w"), w))
			return w
		},
	}
	for name, read := range readers {
		t.Run("come from "+name, func(t *testing.T) {
			o := start(t, merging)
			w := o.widget("w")
			label("find", "me")(w)
			o.Create(w)
			obj := read(o)
			o.rival(w, label("a", "b"))
			o.Eventually(func() error { return is(o.get("w").Labels["a"], "b") })
			o.ResetRequests()
			obj.SetFinalizers([]string{"example.com/a"})
			must(t, o.c.Update(t.Context(), obj))
			equal(t, "the reads", o.Requests(reads), []string{"get widgets w: 200"})
		})
	}
	t.Run("come from the server's history otherwise", func(t *testing.T) {
		o := start(t, truce.NoBaseMemory(), merging)
		w := o.widget("w")
		must(t, o.c.Create(t.Context(), w))
		o.rival(w, label("a", "b"))
		must(t, o.update(w, increment))
		equal(t, "the reads", o.Requests(reads), []string{"get widgets w: 200", "list widgets: 200"})
	})
	t.Run("are never guessed", func(t *testing.T) {
		o := start(t, merging)
		w, other := o.widget("w"), o.widget("other")
		o.Create(w, other)
		o.rival(w, label("a", "b"))
		o.FailRequest(trucetest.Match{Verbs: trucetest.List, Times: 2}, http.StatusGone)
		refused(t, o.update(w, increment), "no-base")
		// The widget existed at this version, but was never read with it.
		w.ResourceVersion = other.ResourceVersion
		refused(t, o.update(w, increment), "no-base")
	})
}

func TestStrictness(t *testing.T) {
	t.Parallel()
	folded := &client.UpdateOptions{}
	folded.ApplyOptions([]client.UpdateOption{truce.Strict})
	locked := func(w *widget) client.Patch {
		return client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{})
	}
	plain := func(o *operator, w *widget) error { return o.update(w, color("blue")) }
	tests := map[string]struct {
		options []truce.Option
		write   func(o *operator, w *widget) error
		rule    string
	}{
		"for a call": {rule: "strict", write: func(o *operator, w *widget) error {
			return o.c.Update(t.Context(), w, truce.Strict, &client.UpdateOptions{Raw: &metav1.UpdateOptions{}})
		}},
		"for a call on status": {rule: "strict", write: func(o *operator, w *widget) error { return o.c.Status().Update(t.Context(), w, truce.Strict) }},
		"in folded options":    {rule: "strict", write: func(o *operator, w *widget) error { return o.c.Update(t.Context(), w, folded) }},
		"for a kind":           {rule: "strict", write: plain, options: []truce.Option{truce.StrictFor(untypedWidget())}},
		"for another kind":     {write: plain, options: []truce.Option{truce.StrictFor(&appsv1.Deployment{})}},
		"for all":              {rule: "strict", write: plain, options: []truce.Option{truce.StrictForAll()}},
		"observing":            {rule: "observe-only", write: plain, options: []truce.Option{truce.ObserveOnly()}},
		"a locked patch":       {rule: "precondition", write: func(o *operator, w *widget) error { return o.c.Patch(t.Context(), w, locked(w)) }},
		"a delete with a precondition": {rule: "precondition", write: func(o *operator, w *widget) error {
			return o.c.Delete(t.Context(), w, client.Preconditions{ResourceVersion: &w.ResourceVersion})
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t, append(tt.options, merging)...)
			w := o.frozenWidget()
			o.rival(w, label("a", "b"))
			err := tt.write(o, w)
			if tt.rule == "" {
				must(t, err)
				return
			}
			conflict := refused(t, err, tt.rule)
			equal(t, "the other write", append(conflict.Theirs, conflict.Managers...), []string{"metadata.labels[a]", "rival"})
			o.wantRequests(writes, 1)
			must(t, tt.write(o, o.get("w")))
		})
	}
}

func TestIndependentPaths(t *testing.T) {
	t.Parallel()
	node := func(name, state string) func(*widget) {
		return func(w *widget) { w.Status.Nodes = map[string]string{name: state} }
	}
	replicas := func(n int32) func(*widget) { return func(w *widget) { w.Spec.Replicas = n } }
	seen := func(w *widget) { w.Annotations = map[string]string{"example.com/seen": time.DateOnly} }
	tests := []struct {
		name         string
		theirs, ours func(*widget)
		rule         string
	}{
		{"an autoscaler and our spec", replicas(3), color("blue"), ""},
		{"an autoscaler and our status", replicas(3), increment, ""},
		{"an autoscaler and our replicas", replicas(3), replicas(3), "same-field"},
		{"an autoscaler that hides no other change", func(w *widget) { replicas(3)(w); color("green")(w) }, increment, "spec-changed"},
		{"our annotation and their spec", color("green"), seen, ""},
		{"our annotation beside another", label("a", "b"), func(w *widget) { seen(w); label("c", "d")(w) }, "writes-labels"},
		{"two nodes", node("a", "up"), node("b", "up"), ""},
		{"one node", node("a", "up"), node("a", "up"), "same-field"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			o := start(t, truce.Independent(&widget{}, "spec.replicas", "metadata.annotations[example.com/seen]", "status.nodes[*]"))
			w := o.frozenWidget()
			o.rivalAs("rival", w, tt.theirs)
			want := o.stored("w")
			if err := o.update(w, tt.ours); tt.rule != "" {
				refused(t, err, tt.rule)
				return
			}
			theirNodes := want.Status.Nodes
			tt.ours(want)
			maps.Copy(want.Status.Nodes, theirNodes)
			got := o.stored("w")
			equal(t, "the content", fmt.Sprint(got.Annotations, got.Spec, got.Status), fmt.Sprint(want.Annotations, want.Spec, want.Status))
		})
	}
}
