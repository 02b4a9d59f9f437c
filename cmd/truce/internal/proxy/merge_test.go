package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/trucetest"
)

func TestWithoutMergingAConflictIsOnlyExplained(t *testing.T) {
	r := newRig(t)
	w := r.widget()
	r.edit(label)
	err := r.program.Status().Update(t.Context(), set(w, "status.phase", "Ready"))
	wantConflict(t, err, "would have merged", `"kubectl-edit" changed metadata.labels[team]`)
	r.wantStored(map[string]any{"status": nil})
	r.AtMost(1, trucetest.Match{Verbs: trucetest.Writes})
	if c := r.lastConflict(); c.Outcome != transport.Refused || c.Rule != merge.ObserveOnly || c.Winner != r.read(r.Client).GetResourceVersion() {
		t.Errorf("reported %+v", c)
	}
}

func TestMergeFollowsTheTable(t *testing.T) {
	const big = int64(1<<62 + 1)
	for _, tc := range []struct {
		name, theirs, path string
		value              any
		refusal            []string
	}{
		{"spec passes a label", label, "spec.size", big, nil},
		{"status passes a label", label, "status.phase", "Ready", nil},
		{"status stops at a spec", `{"spec": {"color": "blue"}}`, "status.phase", "Ready", []string{"spec-changed", "kubectl-edit", "spec.color"}},
		{"equal changes are no agreement", `{"spec": {"count": 2}}`, "spec.count", int64(2), []string{"spec-changed"}},
		{"an annotation is a lock", label, "metadata.annotations.claim", "mine", []string{"writes-labels", "labels[team]"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, proxy.MergeUpdates)
			w := set(r.widget(), tc.path, tc.value)
			r.edit(tc.theirs)
			before := r.read(r.Client).GetResourceVersion()
			var err error
			if strings.HasPrefix(tc.path, "status") {
				err = r.program.Status().Update(t.Context(), w)
			} else {
				err = r.program.Update(t.Context(), w)
			}
			if tc.refusal != nil {
				wantConflict(t, err, tc.refusal...)
				r.wantStored(map[string]any{"metadata.resourceVersion": before})
				return
			}
			must(t, err)
			r.wantStored(map[string]any{tc.path: tc.value, "metadata.labels.team": "payments", "metadata.resourceVersion": w.GetResourceVersion()})
			r.AtMost(0, trucetest.Match{Verbs: trucetest.List})
		})
	}
}

func TestBases(t *testing.T) {
	t.Run("one that did not pass through comes from an Exact LIST", func(t *testing.T) {
		r := newRig(t, proxy.MergeUpdates)
		r.Create(set(r.blank(), "spec.color", "red"))
		w := r.read(r.Client)
		r.edit(label)
		must(t, r.program.Status().Update(t.Context(), set(w, "status.phase", "Ready")))
		r.wantStored(map[string]any{"status.phase": "Ready", "metadata.labels.team": "payments"})
		if n := r.Count(trucetest.Match{Verbs: trucetest.List}); n != 1 {
			t.Errorf("%d lists, want 1", n)
		}
	})
	t.Run("a compacted one is found just before the next write", func(t *testing.T) {
		r := newRig(t, proxy.MergeUpdates)
		r.Create(set(r.blank(), "spec.color", "red"))
		w := r.read(r.Client)
		r.edit(label)
		r.FailRequest(trucetest.Match{Verbs: trucetest.List}, 410)
		must(t, r.program.Status().Update(t.Context(), set(w, "status.phase", "Ready")))
	})
	t.Run("without one nothing is merged", func(t *testing.T) {
		env := cluster.Env(t)
		r := rigOn(t, env.AsRole(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "update"}}), proxy.Options{}, proxy.MergeUpdates)
		r.Create(set(r.blank(), "spec.color", "red"))
		w := r.read(r.Client)
		r.edit(label)
		wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "no-base")
	})
	t.Run("a list gives one, and no get permission is needed", func(t *testing.T) {
		env := cluster.Env(t)
		r := rigOn(t, env.AsRole(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list", "update"}}), proxy.Options{}, proxy.MergeUpdates)
		r.Create(set(r.blank(), "spec.color", "red"))
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "test.example/v1", "kind": "WidgetList"}}
		must(t, r.program.List(t.Context(), list, client.InNamespace(r.Namespace)))
		r.edit(label)
		must(t, r.program.Update(t.Context(), set(&list.Items[0], "spec.size", "L")))
		r.AtMost(2, trucetest.Match{Verbs: trucetest.List})
	})
}

func TestProtobufIsMerged(t *testing.T) {
	var sent string
	r := newRig(t, proxy.MergeUpdates, func(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
		sent = req.HTTP.Header.Get("Content-Type")
		return next(req)
	})
	selector := map[string]string{"app": "web"}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}}},
	}}
	r.Create(d)
	var list appsv1.DeploymentList
	must(t, r.program.List(t.Context(), &list, client.InNamespace(r.Namespace)))
	must(t, r.Client.Patch(t.Context(), d, mergePatch(label)))
	ours, stale := &list.Items[0], list.Items[0].DeepCopy()
	ours.Spec.Replicas = new(int32(0))
	must(t, r.program.Update(t.Context(), ours))
	must(t, r.Client.Get(t.Context(), client.ObjectKeyFromObject(d), d))
	if *d.Spec.Replicas != 0 || d.Labels["team"] == "" || ours.Labels["team"] == "" || !strings.HasSuffix(sent, "protobuf") {
		t.Errorf("sent %s; stored replicas %d and labels %v; returned labels %v", sent, *d.Spec.Replicas, d.Labels, ours.Labels)
	}
	r.AtMost(1, trucetest.Match{Verbs: trucetest.List})
	wantConflict(t, r.program.Update(t.Context(), stale), "own-write", "spec.replicas")
	wantConflict(t, r.program.Delete(t.Context(), ours, client.Preconditions{ResourceVersion: &ours.ResourceVersion}), "precondition")
}

func TestBytesThatOnlyProtobufCarriesSurviveAMerge(t *testing.T) {
	const raw = "\xff\xfe"
	for name, tc := range map[string]struct{ base, ours, theirs string }{
		"in the base": {base: raw}, "in ours": {ours: raw}, "in theirs": {theirs: raw},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.MergeUpdates)
			m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "m"}, Data: map[string]string{"base": tc.base}}
			must(t, r.program.Create(t.Context(), m))
			theirs := m.DeepCopy()
			theirs.Annotations = map[string]string{"note": tc.theirs}
			must(t, connect(t, r.proxy.Grant().Config()).Update(t.Context(), theirs, client.FieldOwner("rival")))
			m.Data["ours"] = tc.ours
			must(t, r.program.Update(t.Context(), m))

			must(t, r.program.Get(t.Context(), client.ObjectKeyFromObject(m), m))
			if m.Data["base"] != tc.base || m.Data["ours"] != tc.ours || m.Annotations["note"] != tc.theirs {
				t.Errorf("stored %q and %q", m.Data, m.Annotations)
			}
		})
	}
}

func TestAFormerLeaderIsKnownWithoutAUserAgent(t *testing.T) {
	anonymous := func(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
		req.HTTP.Header.Set("User-Agent", "")
		return next(req)
	}
	r := newRig(t, anonymous, proxy.MergeUpdates)
	w := r.widget()
	must(t, connect(t, r.proxy.Grant(anonymous).Config()).Patch(t.Context(), r.blank(), mergePatch(label)))
	wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "own-manager", `"unknown"`)
}

func TestNothingIsMergedPastTheProgramsOwnWrite(t *testing.T) {
	// Under another manager's name, so that only the proxy's own record can tell.
	sibling := func(r *rig) error {
		return r.program.Patch(r.t.Context(), r.blank(), mergePatch(label), client.FieldOwner("sibling"))
	}
	t.Run("that was answered", func(t *testing.T) {
		r := newRig(t, proxy.MergeUpdates)
		w := r.widget()
		must(t, sibling(r))
		wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "own-write", "sibling")
	})
	t.Run("whose answer was lost", func(t *testing.T) {
		r := newRig(t, proxy.MergeUpdates)
		w := r.widget()
		r.DropResponse(trucetest.Match{Verbs: trucetest.Patch})
		if sibling(r) == nil {
			t.Fatal("the lost response arrived")
		}
		wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "unknown-outcome")
	})
	t.Run("whose answer is on its way", func(t *testing.T) {
		r := newRig(t, proxy.MergeUpdates)
		w := r.widget()
		gate := r.PauseResponse(trucetest.Match{Verbs: trucetest.Patch})
		done := make(chan error)
		go func() { done <- sibling(r) }()
		gate.Wait()
		wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "unknown-outcome")
		gate.Open()
		must(t, <-done)
	})
}

func TestAMergeDoesNotDefeatALaterLock(t *testing.T) {
	locks := map[string]func(*rig, *unstructured.Unstructured) error{
		"annotation": func(r *rig, w *unstructured.Unstructured) error {
			return r.program.Update(r.t.Context(), set(w.DeepCopy(), "metadata.annotations.claim", "mine"))
		},
		"merge patch": func(r *rig, w *unstructured.Unstructured) error {
			return r.program.Patch(r.t.Context(), r.blank(), mergePatch(fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "spec": {"a": 1}}`, w.GetResourceVersion())))
		},
		"JSON patch": func(r *rig, w *unstructured.Unstructured) error {
			patch := fmt.Appendf(nil, `[{"op": "test", "path": "/metadata/resourceVersion", "value": %q}, {"op": "add", "path": "/spec/a", "value": 1}]`, w.GetResourceVersion())
			return r.program.Patch(r.t.Context(), r.blank(), client.RawPatch(types.JSONPatchType, patch))
		},
		"apply in YAML": func(r *rig, w *unstructured.Unstructured) error {
			patch := fmt.Appendf(nil, "apiVersion: test.example/v1\nkind: Widget\nmetadata: {name: w, resourceVersion: %q}\nspec: {a: 1}", w.GetResourceVersion())
			return r.program.Patch(r.t.Context(), r.blank(), client.RawPatch(types.ApplyPatchType, patch), client.FieldOwner("operator"))
		},
		"delete": func(r *rig, w *unstructured.Unstructured) error {
			return r.program.Delete(r.t.Context(), w, client.Preconditions{ResourceVersion: new(w.GetResourceVersion())})
		},
		"delete of the collection": func(r *rig, w *unstructured.Unstructured) error {
			return r.program.DeleteAllOf(r.t.Context(), w, client.InNamespace(r.Namespace), client.Preconditions{ResourceVersion: new(w.GetResourceVersion())})
		},
		"delete of the collection, locked in the query": func(r *rig, w *unstructured.Unstructured) error {
			return kubernetes.NewForConfigOrDie(r.grant.Config()).RESTClient().Delete().
				AbsPath("/apis/test.example/v1/namespaces", r.Namespace, "widgets").Param("resourceVersion", w.GetResourceVersion()).Do(r.t.Context()).Error()
		},
	}
	merged := func(t *testing.T) (*rig, *unstructured.Unstructured) {
		r := newRig(t, proxy.MergeUpdates)
		w := r.widget()
		r.edit(label)
		must(t, r.program.Update(t.Context(), set(w, "spec.size", "L")))
		// These pass, and hand on what has not been seen.
		must(t, r.program.Status().Update(t.Context(), set(w, "status.phase", "Ready")))
		must(t, r.program.Patch(t.Context(), w, mergePatch(`{"spec": {"size": "XL"}}`)))
		return r, w
	}
	for name, lock := range locks {
		t.Run(name, func(t *testing.T) {
			r, w := merged(t)
			wantConflict(t, lock(r, w), "kubectl-edit", "read the object again")
			wantConflict(t, lock(r, w), "read the object again")
			r.wantStored(map[string]any{"metadata.resourceVersion": w.GetResourceVersion()})
			must(t, lock(r, r.read(r.program)))
		})
	}
	// A get of the object would end all refusals.
	list := func(r *rig) {
		widgets := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "test.example/v1", "kind": "WidgetList"}}
		must(r.t, r.program.List(r.t.Context(), widgets, client.InNamespace(r.Namespace)))
	}
	t.Run("one write's refusal does not excuse another", func(t *testing.T) {
		r, w := merged(t)
		wantConflict(t, locks["annotation"](r, w))
		list(r)
		wantConflict(t, locks["delete"](r, w))
	})
	t.Run("nor one patch's another", func(t *testing.T) {
		r, w := merged(t)
		for patchType, form := range map[types.PatchType]string{
			types.MergePatchType: `{"metadata": {"resourceVersion": %q, "annotations": {"%s": "mine"}}}`,
			types.JSONPatchType:  `[{"op": "test", "path": "/metadata/resourceVersion", "value": %q}, {"op": "add", "path": "/spec/%s", "value": 1}]`,
		} {
			for _, field := range []string{"a", "b"} {
				wantConflict(t, r.program.Patch(t.Context(), r.blank(), client.RawPatch(patchType, fmt.Appendf(nil, form, w.GetResourceVersion(), field))), "read the object again")
				list(r)
			}
		}
		must(t, r.program.Patch(t.Context(), w, mergePatch(fmt.Sprintf(`{"metadata": {"annotations": {"a": "later"}, "resourceVersion": %q}}`, w.GetResourceVersion()))))
	})
	t.Run("a watch excuses a retry only once it has shown the version", func(t *testing.T) {
		r := rigOn(t, cluster.Env(t), proxy.Options{}, proxy.MergeUpdates)
		w := r.widget()
		r.watchWidgets(w.GetResourceVersion())
		r.Events("widgets").Hold()
		r.edit(label)
		must(t, r.program.Update(t.Context(), set(w, "spec.size", "L")))
		for range 3 {
			wantConflict(t, locks["annotation"](r, w), "read the object again")
		}
		r.Events("widgets").Release()
		r.Eventually(func() error { return locks["annotation"](r, w) })
	})
	t.Run("a delete of the collection that is not locked on the version passes", func(t *testing.T) {
		r, w := merged(t)
		elsewhere := client.InNamespace(r.NewNamespace())
		must(t, r.program.DeleteAllOf(t.Context(), w, elsewhere, client.Preconditions{ResourceVersion: new(w.GetResourceVersion())}))
		must(t, r.program.DeleteAllOf(t.Context(), w, client.InNamespace(r.Namespace)))
	})
	t.Run("the server takes a version in the query as a lock", func(t *testing.T) {
		r := newRig(t)
		w := r.widget()
		r.edit(label)
		wantConflict(t, locks["delete of the collection, locked in the query"](r, w))
	})
	t.Run("a version that a rival made is clean", func(t *testing.T) {
		r, _ := merged(t)
		r.edit(`{"spec": {"color": "blue"}}`)
		must(t, locks["annotation"](r, r.read(r.program)))
	})
}

func TestWhatIsNeverMerged(t *testing.T) {
	r := newRig(t, proxy.MergeUpdates)
	w := r.widget()
	r.edit(label)
	locked := client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{})
	set(w, "status.phase", "Ready")
	wantConflict(t, r.program.Status().Patch(t.Context(), w, locked), "precondition", "kubectl-edit")

	rounds := 0
	r.Before(trucetest.Match{Verbs: trucetest.Update, Times: trucetest.Forever}, func() error {
		rounds++
		return r.Client.Patch(t.Context(), r.blank(), mergePatch(fmt.Sprintf(`{"metadata": {"labels": {"n": "%d"}}}`, rounds)))
	})
	wantConflict(t, r.program.Status().Update(t.Context(), w), "contended")
	r.wantStored(map[string]any{"status": nil})
}

func TestARecreatedObjectIsNotMerged(t *testing.T) {
	r := newRig(t, proxy.MergeUpdates)
	w := r.widget()
	must(t, r.Client.Delete(t.Context(), r.blank()))
	r.Create(set(r.blank(), "spec.color", "red"))
	w.SetUID("")
	wantConflict(t, r.program.Update(t.Context(), set(w, "spec.size", "L")), "recreated")
}

func TestStatusPatch(t *testing.T) {
	env := cluster.Env(t)
	r := rigOn(t, env.AsRole(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "patch"}}), proxy.Options{},
		func(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
			req.Mergeable = req.Subresource == "status"
			return next(req)
		})
	w := r.widget()
	patch := func(status string) error {
		return r.program.Status().Patch(t.Context(), w, mergePatch(fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "status": %s}`, w.GetResourceVersion(), status)))
	}
	must(t, patch(`{"old": 1}`))
	r.edit(label)
	must(t, patch(`{"old": null, "big": 4611686018427387905}`))
	must(t, patch(`{"phase": "Ready"}`))
	r.wantStored(map[string]any{"status.old": nil, "status.big": int64(1<<62 + 1), "status.phase": "Ready", "metadata.labels.team": "payments"})
	r.edit(`{"spec": {"color": "blue"}}`)
	wantConflict(t, patch(`{"phase": "Done"}`), "spec-changed")
}

func TestCountersLoseNothing(t *testing.T) {
	r := newRig(t, proxy.MergeUpdates)
	r.widget()
	const writers, rounds = 3, 8
	var wg sync.WaitGroup
	for i := range writers {
		c := connect(t, r.proxy.Grant(proxy.MergeUpdates).Config())
		wg.Go(func() {
			for round := range rounds {
				backoff := retry.DefaultRetry
				backoff.Steps = 1000
				err := retry.RetryOnConflict(backoff, func() error {
					w := r.blank()
					if err := c.Get(t.Context(), client.ObjectKeyFromObject(w), w); err != nil {
						return err
					}
					if err := r.Client.Patch(t.Context(), r.blank(), mergePatch(fmt.Sprintf(`{"metadata": {"labels": {"n": "%d-%d"}}}`, i, round))); err != nil {
						return err
					}
					count, _, _ := unstructured.NestedInt64(w.Object, "status", "count")
					return c.Status().Update(t.Context(), set(w, "status.count", count+1), client.FieldOwner(fmt.Sprint("writer-", i)))
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	r.wantStored(map[string]any{"status.count": int64(writers * rounds)})
}

func TestOtherConflictsAreExplained(t *testing.T) {
	r := newRig(t, proxy.MergeUpdates)
	r.widget()
	err := r.program.Create(t.Context(), r.blank())
	if !apierrors.IsAlreadyExists(err) || !strings.HasSuffix(err.Error(), `already exists: it was written by "rival"`) {
		t.Errorf("got %v", err)
	}
	err = r.program.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(set(r.blank(), "spec.color", "blue")), client.FieldOwner("operator"))
	if c := r.lastConflict(); !apierrors.IsConflict(err) || c.Outcome != proxy.FieldOwnership || c.Detail != `"rival" owns .spec.color` {
		t.Errorf("got %v, reported as %+v", err, c)
	}
}

func TestASecretsValuesAreNeverTold(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Trace: true})
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "s"}, Data: map[string][]byte{"password": []byte("hunter2")}}
	must(t, r.program.Create(t.Context(), secret))
	must(t, r.Client.Patch(t.Context(), secret.DeepCopy(), mergePatch(`{"stringData": {"password": "hunter3"}}`)))
	must(t, r.Client.Patch(t.Context(), secret.DeepCopy(), mergePatch(label)))
	secret.StringData = map[string]string{"password": "hunter4"}
	err := r.program.Update(t.Context(), secret)
	wantConflict(t, err, "data.password")
	c := r.lastConflict()
	steps := r.proxy.History(c.Key)
	if len(steps) != 3 || !steps[0].Own || steps[1].Writer != "rival" || steps[1].Version != c.Winner {
		t.Errorf("the history is %+v, and the winner %s", steps, c.Winner)
	}
	if told := fmt.Sprintf("%v %+v %+v", err, c, steps); strings.Contains(told, "hunter") || strings.Contains(told, "aHVudGVy") {
		t.Errorf("a value is in %s", told)
	}
}

func TestNoHistoryShowsASecretThatHasPassed(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Trace: true})
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"password": "a&b<c-7"}}
	r.Create(secret)
	must(t, r.program.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
	must(t, r.program.Update(t.Context(), set(r.widget(), "spec.url", "db?password=a%26b%3Cc-7")))
	steps := r.proxy.History(proxy.Key{Resource: schema.GroupResource{Group: "test.example", Resource: "widgets"}, Namespace: r.Namespace, Name: "w"})
	if shown := fmt.Sprint(steps); strings.Contains(shown, "c-7") || !strings.Contains(shown, "db?password=(hidden)") {
		t.Errorf("the history is %s", shown)
	}
}

func TestASecretsValuesAreNotToldUnderAMisspeltField(t *testing.T) {
	r := newRig(t)
	secret := r.blank()
	secret.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	must(t, r.program.Create(t.Context(), secret))
	must(t, r.Client.Patch(t.Context(), secret.DeepCopy(), mergePatch(label)))
	wantConflict(t, r.program.Update(t.Context(), set(secret, "string_data.password", "hunter2")))
	if told := fmt.Sprintf("%+v", r.lastConflict()); strings.Contains(told, "hunter") {
		t.Errorf("a value is in %s", told)
	}
}
