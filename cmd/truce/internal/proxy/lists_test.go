package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

func guardingRig(t *testing.T, mode proxy.ListMode) *rig {
	return rigOn(t, cluster.Env(t), proxy.Options{Hold: time.Minute, Lists: mode})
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
	t.Run("keeps it again while the watch lags", func(t *testing.T) {
		r := rigOn(t, cluster.Env(t), proxy.Options{Lists: proxy.GuardLists})
		r.widget()
		r.openWatch()
		r.Events("widgets").Hold()
		r.edit(finalizers("backup"))
		r.patch(finalizers("mine"))
		r.patch(finalizers("mine"))
		r.wantFinalizers("backup mine", "prevented"+backup, "prevented"+backup)
	})
	t.Run("keeps one whose event overtook it during a hold", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.openWatch()
		r.Events("widgets").Hold()
		done := make(chan error, 1)
		go func() { done <- r.program.Patch(t.Context(), r.blank(), mergePatch(label)) }()
		r.awaitPending("widgets", 1)
		r.edit(finalizers("backup"))
		r.awaitPending("widgets", 2)
		r.Events("widgets").Release()
		must(t, <-done)
		r.patch(`{"metadata": {"labels": {"step": "two"}}}`) // Its answer shows the finalizer too.
		r.patch(finalizers("mine"))
		r.wantFinalizers("backup mine", "prevented"+backup)

		r.patch(finalizers("mine")) // A removal that is repeated is meant.
		r.wantFinalizers("mine", "prevented"+backup, "suspected"+backup)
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
	t.Run("passes as a null, and is reported", func(t *testing.T) {
		r := guardingRig(t, proxy.GuardLists)
		r.widget()
		r.edit(finalizers("backup"))
		r.patch(`{"metadata": {"finalizers": null}}`)
		r.wantFinalizers("", "lost"+backup)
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

// The program answers an event at once, as a patch that a hold had delayed would arrive.
// Were its patch dropped, nothing would be stored, and no event would make it try again.
func TestAPatchAfterAHoldPutsBack(t *testing.T) {
	conditions := func(items ...string) string {
		for i, item := range items {
			name, status, _ := strings.Cut(item, "=")
			items[i] = fmt.Sprintf(`{"type": %q, "status": %q}`, name, status)
		}
		return `{"status": {"conditions": [` + strings.Join(items, ",") + `]}}`
	}
	for name, c := range map[string]struct{ before, theirs, ours, want string }{
		"its finalizer, after all were removed": {
			before: finalizers("mine", "backup"), theirs: finalizers(), ours: finalizers("mine"), want: finalizers("mine"),
		},
		"its conditions, after all were removed": {
			before: conditions("A=True", "B=True", "C=True"), theirs: conditions(),
			ours: conditions("A=True", "B=True", "C=False"), want: conditions("A=True", "B=True", "C=False"),
		},
		"its condition, after it was changed": {
			before: conditions("A=True"), theirs: conditions("A=Unknown"), ours: conditions("A=True"), want: conditions("A=True"),
		},
		"but not a finalizer that its owner removed": {
			before: finalizers("backup"), theirs: finalizers(), ours: finalizers("backup", "mine"), want: finalizers("mine"),
		},
		"but not the old state of another's condition": {
			before: conditions("A=False", "B=False"), theirs: conditions("A=False", "B=True"),
			ours: conditions("A=True", "B=False"), want: conditions("A=True", "B=True"),
		},
		"but not the absence of another's condition": {
			before: conditions("A=True"), theirs: conditions("A=True", "B=True"), ours: conditions("A=True"), want: conditions("A=True", "B=True"),
		},
	} {
		for _, read := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/read=%t", name, read), func(t *testing.T) {
				r := guardingRig(t, proxy.GuardLists)
				send := func(writer client.Client, patch string) {
					if strings.Contains(patch, "conditions") {
						must(t, writer.Status().Patch(t.Context(), r.blank(), mergePatch(patch)))
					} else {
						must(t, writer.Patch(t.Context(), r.blank(), mergePatch(patch)))
					}
				}
				r.widget()
				events := r.openWatch().ResultChan()
				send(r.Client, c.before)
				<-events
				if read { // Otherwise the version without the list is a candidate too.
					r.read(r.program)
				}
				r.patch(label) // It is held.
				<-events
				send(r.Client, c.theirs)
				<-events
				send(r.program, c.ours)
				want, err := object.Decode([]byte(c.want))
				must(t, err)
				if stored := r.read(r.Client).Object; !object.PatchKeeps(stored, want) {
					t.Errorf("stored: %v, want %s", stored, c.want)
				}
			})
		}
	}
}

func TestOnlySharedListsAreGuarded(t *testing.T) {
	r := guardingRig(t, proxy.GuardLists)
	r.widget()
	r.edit(`{"spec": {"args": ["a"]}}`)
	r.read(r.program)
	r.edit(`{"spec": {"args": ["drift"]}}`)
	condition := func(name string) client.Patch {
		return mergePatch(`{"status": {"conditions": [{"type": "` + name + `", "status": "True"}]}}`)
	}
	must(t, r.Client.Status().Patch(t.Context(), r.blank(), condition("Backed")))
	must(t, r.program.Status().Patch(t.Context(), r.blank(), condition("Ready")))
	r.edit(`{"spec": {"args": ["more drift"]}}`)
	r.patch(`{"spec": {"args": ["a"]}}`)
	stored := r.read(r.Client).Object
	if got := fmt.Sprint(stored["spec"], stored["status"]); got != "map[args:[a] color:red] map[conditions:[map[status:True type:Backed] map[status:True type:Ready]]]" {
		t.Errorf("stored: %s", got)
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
		{"/metadata/labels/team", "search", `kubectl-edit`},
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
