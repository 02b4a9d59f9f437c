package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

func guardingRig(t *testing.T, mode proxy.ListMode) *rig {
	return rigOn(t, cluster.Env(t), proxy.Options{Hold: 20 * time.Second, Lists: mode})
}

// finalizers is a merge patch of the whole list, as old kopf sends it.
func finalizers(names ...string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = `"a.io/` + name + `"`
	}
	return `{"metadata": {"finalizers": [` + strings.Join(quoted, ",") + `]}}`
}

func (r *rig) patch(patch string) {
	r.t.Helper()
	must(r.t, r.program.Patch(r.t.Context(), r.blank(), mergePatch(patch)))
}

// wantFinalizers checks the stored ones, and the losses so far as "outcome managers paths".
func (r *rig) wantFinalizers(want string, losses ...string) {
	r.t.Helper()
	if got := strings.ReplaceAll(strings.Join(r.read(r.Client).GetFinalizers(), " "), "a.io/", ""); got != want {
		r.t.Errorf("the finalizers are %q, want %q", got, want)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []string
	for _, l := range r.losses {
		got = append(got, fmt.Sprint(l.Outcome, " ", l.Theirs.Managers, l.Theirs.Theirs))
	}
	if diff := cmp.Diff(losses, got); diff != "" {
		r.t.Errorf("losses (-want +got):\n%s", diff)
	}
}

const backup = " [kubectl-edit] [metadata.finalizers[a.io/backup]]"

func (r *rig) openWatch() watch.Interface {
	r.t.Helper()
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "test.example/v1", "kind": "WidgetList"}}
	w, err := r.program.Watch(r.t.Context(), list, client.InNamespace(r.Namespace))
	must(r.t, err)
	r.t.Cleanup(w.Stop)
	<-w.ResultChan()
	return w
}

func (r *rig) awaitPending(resource string, n int) {
	r.t.Helper()
	r.Eventually(func() error {
		if got := r.Events(resource).Pending(); got < n {
			return fmt.Errorf("%d events are pending", got)
		}
		return nil
	})
}

func TestAPatchOfFinalizers(t *testing.T) {
	t.Run("keeps one that the program was not given", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.edit(finalizers("backup"))
		r.patch(finalizers("mine"))
		r.wantFinalizers("backup mine", "prevented"+backup)
	})
	t.Run("may remove one that the answer to a write showed", func(t *testing.T) {
		r := rigOn(t, cluster.Env(t), proxy.Options{Lists: proxy.GuardLists})
		r.widget()
		r.openWatch()
		r.Events("widgets").Hold()
		r.edit(finalizers("backup"))
		r.patch(label)
		r.patch(finalizers("mine"))
		r.wantFinalizers("mine", "suspected"+backup)
	})
	t.Run("keeps one that was added during a hold", func(t *testing.T) {
		r := rigOn(t, cluster.Env(t), proxy.Options{Hold: 100 * time.Hour, Lists: proxy.GuardLists})
		r.widget()
		events := r.openWatch().ResultChan()
		r.Events("widgets").Hold()
		done := make(chan error, 1)
		go func() { done <- r.program.Patch(t.Context(), r.blank(), mergePatch(label)) }()
		r.awaitHold()
		r.edit(finalizers("backup"))
		r.awaitPending("widgets", 2)
		r.Events("widgets").Release()
		must(t, <-done)
		r.awaitPause()
		r.patch(finalizers("mine"))
		r.wantFinalizers("backup mine", "prevented"+backup)
		for _, want := range []int{0, 1, 2} {
			if got := (<-events).Object.(*unstructured.Unstructured).GetFinalizers(); len(got) != want {
				t.Errorf("an event has the finalizers %q, want %d", got, want)
			}
		}
	})
	t.Run("may remove one that the program added with no answer", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.DropResponse(trucetest.Match{Verbs: trucetest.Patch})
		if r.program.Patch(t.Context(), r.blank(), mergePatch(finalizers("mine"))) == nil {
			t.Fatal("the answer was not lost")
		}
		r.patch(finalizers())
		r.wantFinalizers("")
	})
	t.Run("is of the object that is there now", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.patch(finalizers("mine", "old"))
		r.edit(finalizers())
		must(t, r.Client.Delete(t.Context(), r.blank()))
		r.Create(r.blank())
		r.patch(finalizers("mine"))
		r.wantFinalizers("mine")
	})
	t.Run("may undo an addition on purpose after a hold", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.openWatch()
		r.edit(finalizers("backup"))
		r.patch(label)
		r.patch(finalizers())
		r.wantFinalizers("", "suspected"+backup)
	})
	t.Run("is reported if the program had read both versions", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.edit(finalizers("backup"))
		r.read(r.program)
		r.patch(finalizers("mine"))
		r.wantFinalizers("mine", "suspected"+backup)
	})
	t.Run("is only reported while observing", func(t *testing.T) {
		r := guardingRig(t, proxy.ObserveLists)
		r.widget()
		r.edit(finalizers("backup"))
		r.patch(finalizers("mine"))
		r.wantFinalizers("mine", "lost"+backup)
	})
	t.Run("is meant if it is null", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.edit(finalizers("backup"))
		r.patch(`{"metadata": {"finalizers": null}}`)
		r.wantFinalizers("")
	})
	t.Run("passes if the program has read nothing", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.Create(r.blank())
		r.edit(finalizers("backup"))
		r.patch(finalizers("mine"))
		r.wantFinalizers("mine")
	})
	t.Run("costs and reports nothing when the program adds and removes its own", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.openWatch()
		r.ResetRequests()
		r.patch(finalizers("mine"))
		r.edit(finalizers("mine", "backup"))
		r.read(r.program)
		r.patch(finalizers("backup"))
		r.AtMost(3, trucetest.Match{Resource: "widgets"})
		r.wantFinalizers("backup")
	})
}

func (r *rig) awaitHold()  { r.awaitGrant("no write is held", (*proxy.Grant).IsHolding) }
func (r *rig) awaitPause() { r.awaitGrant("no watch is paused", (*proxy.Grant).IsPaused) }

func (r *rig) awaitGrant(otherwise string, done func(*proxy.Grant) bool) {
	r.t.Helper()
	r.Eventually(func() error {
		if !done(r.grant) {
			return errors.New(otherwise)
		}
		return nil
	})
}

// send is a merge patch of the Widget or of its status, whichever it is about.
func (r *rig) send(writer client.Client, patch string) {
	r.t.Helper()
	if strings.HasPrefix(patch, `{"status"`) {
		must(r.t, writer.Status().Patch(r.t.Context(), r.blank(), mergePatch(patch)))
	} else {
		must(r.t, writer.Patch(r.t.Context(), r.blank(), mergePatch(patch)))
	}
}

func (r *rig) wantAllOf(patch string) {
	r.t.Helper()
	want, err := object.Decode([]byte(patch))
	must(r.t, err)
	if stored := r.read(r.Client).Object; !object.PatchKeeps(stored, want) {
		r.t.Errorf("stored: %v, want %s", stored, patch)
	}
}

// conditions is a merge patch of the whole list. An item is "type=status".
func conditions(items ...string) string {
	for i, item := range items {
		name, status, _ := strings.Cut(item, "=")
		items[i] = fmt.Sprintf(`{"type": %q, "status": %q}`, name, status)
	}
	return `{"status": {"conditions": [` + strings.Join(items, ",") + `]}}`
}

// The program sends before, a rival sends theirs, and the program sends ours. Only
// if it has not been given the rival's version may anything but ours be stored.
func TestWhatAPatchStores(t *testing.T) {
	const blue, green = `{"name": "blue"}`, `{"name": "green"}`
	taints := func(items string) string { return `{"spec": {"taints": [` + items + `]}}` }
	for name, c := range map[string]struct{ before, theirs, ours, unseen string }{
		"a finalizer that was added":   {label, finalizers("backup"), finalizers("mine"), finalizers("backup", "mine")},
		"a finalizer that was removed": {finalizers("backup"), finalizers(), finalizers("backup", "mine"), finalizers("mine")},
		"another's condition": {
			conditions("A=False", "B=False"), conditions("A=False", "B=True"), conditions("A=True", "B=False"), conditions("A=True", "B=True"),
		},
		"a new condition beside those that are stated again": {
			conditions("A=True"), conditions("A=True", "B=True"), conditions("A=True"), conditions("A=True", "B=True"),
		},
		"a finalizer that is stated again": {before: finalizers("mine"), theirs: finalizers(), ours: finalizers("mine")},
		"a condition that is stated again": {before: conditions("A=True"), theirs: conditions("A=Unknown"), ours: conditions("A=True")},
		"the same condition":               {before: conditions("A=False"), theirs: conditions("A=Unknown"), ours: conditions("A=True")},
		"taints that are no Node's":        {before: label, theirs: taints(`{"key": "a"}`), ours: taints(`{"key": "b"}`)},
		"another list that is emptied": {
			before: `{"spec": {"backends": [` + blue + `]}}`, theirs: `{"spec": {"backends": [` + blue + `,` + green + `]}}`,
			ours: `{"metadata": {"finalizers": ["a.io/mine"]}, "spec": {"backends": []}}`,
		},
	} {
		for way, give := range waysToGive {
			t.Run(name+"/"+way, func(t *testing.T) {
				r := rigOn(t, cluster.Env(t), proxy.Options{Lists: proxy.GuardLists})
				r.widget()
				r.send(r.program, c.before)
				r.send(r.Client, c.theirs)
				give(r)
				r.send(r.program, c.ours)
				if way == "not given" && c.unseen != "" {
					r.wantAllOf(c.unseen)
				} else {
					r.wantAllOf(c.ours)
				}
			})
		}
	}
}

func TestAConditionThatIsPutBackIsSuspected(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Lists: proxy.GuardLists})
	r.widget()
	r.send(r.program, conditions("A=False", "B=False"))
	r.send(r.Client, conditions("A=False", "B=True"))
	r.read(r.program)
	r.edit(`{"spec": {"color": "blue"}}`)
	r.read(r.program)
	r.send(r.program, conditions("A=True", "B=False"))
	if len(r.losses) != 1 || r.losses[0].Outcome != proxy.Suspected || fmt.Sprint(r.losses[0].Theirs.Theirs) != "[status.conditions[B]]" {
		t.Errorf("losses: %+v, want one that is suspected, of the condition B", r.losses)
	}
}

// waysToGive show the program the Widget as it is now.
var waysToGive = map[string]func(*rig){
	"not given": func(*rig) {},
	"get":       func(r *rig) { r.read(r.program) },
	"watch":     func(r *rig) { r.openWatch() },
	"dry run": func(r *rig) {
		must(r.t, r.program.Patch(r.t.Context(), r.blank(), mergePatch(label), client.DryRunAll))
	},
	"metadata": func(r *rig) {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "test.example/v1", Kind: "WidgetList"}}
		must(r.t, r.program.List(r.t.Context(), list, client.InNamespace(r.Namespace)))
	},
	"table": func(r *rig) {
		req := r.request(http.MethodGet, "/apis/test.example/v1/namespaces/"+r.Namespace+"/widgets", nil)
		req.Header.Set("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
		resp, err := r.httpClient().Do(req)
		must(r.t, err)
		must(r.t, resp.Body.Close())
	},
}

// These are the requests of kopf 1.37. It lists and watches. For an event it runs the handlers, which
// write by a client of their own, and then patches the object and its status from the event's copy.
func TestKopfIsNeverDelayed(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Hold: time.Hour, Lists: proxy.GuardLists})
	handler, cfg := r.program, r.grant.Config()
	cfg.UserAgent = "kopf/1.37.5"
	var err error
	r.program, err = client.NewWithWatch(cfg, client.Options{})
	must(t, err)
	r.widget()
	r.openWatch()
	r.Events("widgets").Hold()

	child := r.blank()
	child.SetName("child")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, handler.Create(ctx, child))
	r.edit(finalizers("backup"))
	r.patch(finalizers("kopf"))
	r.wantFinalizers("backup kopf", "prevented"+backup)

	r.patch(`{"metadata": {"annotations": {"kopf.zalando.org/last-handled-configuration": "{}"}}}`)
	r.send(r.Client, conditions("Backed=True"))
	r.send(r.program, conditions("Ready=True"))
	r.wantAllOf(conditions("Backed=True", "Ready=True"))
	for _, w := range r.writes {
		if w.Hold != proxy.NotHeld {
			t.Errorf("a write was held: %+v", w)
		}
	}
}

func TestTheWatchOfAProgramThatLocksIsNotPaused(t *testing.T) {
	r := rigOn(t, cluster.Env(t), proxy.Options{Hold: 100 * time.Hour, Lists: proxy.GuardLists})
	w := r.widget()
	events := r.openWatch().ResultChan()
	must(t, r.program.Update(t.Context(), set(w, "spec.color", "blue")))
	r.edit(finalizers("backup"))
	for range 2 {
		select {
		case <-events:
		case <-time.After(time.Minute):
			t.Fatal("an event is kept back")
		}
	}
}

func TestAFailedTestInAJSONPatchIsAConflict(t *testing.T) {
	r := newRig(t)
	send := func(path, value, finalizer string) error {
		return r.program.Patch(t.Context(), r.blank(), client.RawPatch(types.JSONPatchType, fmt.Appendf(nil,
			`[{"op": "test", "path": %q, "value": %q}, {"op": "add", "path": "/metadata/finalizers", "value": [%q]}]`, path, value, finalizer)))
	}
	version := r.widget().GetResourceVersion()
	if err := send("/metadata/resourceVersion", version, "not a name"); !apierrors.IsInvalid(err) || len(r.conflicts) > 0 {
		t.Errorf("an invalid patch gave %v, and the conflicts %+v", err, r.conflicts)
	}
	r.edit(label)
	for _, c := range []struct{ path, value, want string }{
		{"/metadata/resourceVersion", version, `"kubectl-edit" changed metadata.labels[team]`},
		{"/metadata/labels/team", "search", "a test in the JSON patch failed"},
	} {
		before := len(r.conflicts)
		// kopf retries on a 422, so the code must stay.
		if err := send(c.path, c.value, "a.io/mine"); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("a test of %s gave %v", c.path, err)
		}
		if len(r.conflicts) != before+1 || r.lastConflict().Code != 422 || r.lastConflict().Label() != "precondition" {
			t.Errorf("conflicts: %+v", r.conflicts)
		}
	}
}
