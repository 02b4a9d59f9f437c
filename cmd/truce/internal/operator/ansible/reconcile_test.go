//go:build unix

package ansible

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

var statusWrites = trucetest.Match{Verbs: trucetest.Patch, Resource: "shops", Subresource: "status"}

func TestConditionsFollowRunsAndKeepTheRolesStatus(t *testing.T) {
	r := newRig(t)
	r.startPuppets("watchAnnotationsChanges: true, maxRunnerArtifacts: 2")
	cr := r.add("a", values{"size": int64(1)})

	p := r.next("a")
	same(t, "at the first start", r.conditions("a"), "Running=True/Running@1 Ready=Unknown/RunInProgress@1")
	custom := values{"type": "Migrated", "status": "True", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}
	p.setStatus("a", func(s values) { s["nodes"], s["conditions"] = "three", append(s["conditions"].([]any), custom) })
	p.finish(succeeds)
	const success = "Running=True/Successful@1 Successful=True/Successful@1 Failure=False/@1 Ready=True/RunSucceeded@1"
	r.await("a", success)
	counted := r.status("a").Condition(runningType)["ansibleResult"].(values)
	if _, err := time.Parse("2006-01-02T15:04:05.000000+00:00", counted["completion"].(string)); err != nil {
		t.Error(err)
	}
	delete(counted, "completion")
	same(t, "result", counted, values{"ok": int64(3), "changed": int64(1), "skipped": int64(2), "failures": int64(0)})
	r.idle("a")

	r.edit(cr, "5", "metadata", "annotations", annotationPrefix+"verbosity")
	p = r.next("a")
	same(t, "while the same spec is run again", r.conditions("a"), strings.Replace(success, "Successful@1", "Running@1", 1))
	same(t, "verbosity", strings.Fields(p.read("args"))[0], "-vvvvv")
	p.finish(succeeds)
	r.await("a", success)

	r.edit(cr, int64(2), "spec", "size")
	p = r.next("a")
	same(t, "while a new spec is run", r.conditions("a"), "Running=True/Running@2 Successful=False/Running@2 Failure=False/@1 Ready=Unknown/RunInProgress@2")
	r.NoErrors()
	ending := r.PauseResponse(statusWrites)
	p.finish(fails("Scale", "no room"))
	ending.Wait()
	same(t, "after a failure", r.conditions("a"), "Running=False/Failed@2 Successful=False/@2 Failure=True/Failed@2 Ready=False/RunFailed@2")
	same(t, "message", r.status("a").Condition(failureType)["message"], any("TASK [Scale]: no room"))
	ending.Open()
	same(t, "Event", r.warning("a"), "TASK [Scale]: no room")

	p = r.next("a")
	p.setStatus("a", func(s values) {
		for _, c := range s["conditions"].([]any) {
			if c := c.(values); c["type"] == readyType {
				c["status"], c["reason"] = "False", "WaitingForPods"
			}
		}
	})
	p.finish(succeeds)
	r.await("a", "Successful=True/Successful@2 Failure=False/@2 Ready=False/WaitingForPods")
	status := r.status("a")
	same(t, "the role's status", []any{status.Fields["nodes"], status.Condition("Migrated"), status.Fields["observedGeneration"]}, []any{"three", custom, int64(2)})

	kept, _ := filepath.Glob(filepath.Join(r.folder("a"), "*", "*"))
	same(t, "two runs and the link", len(kept), 3)
	output, err := os.ReadFile(filepath.Join(r.folder("a"), "artifacts", "latest", "stdout"))
	must(t, err)
	same(t, "output", string(output), "output of a run\n")
	info, err := os.Stat(r.folder("a"))
	must(t, err)
	same(t, "mode", info.Mode().Perm(), 0o700)
	if _, err := os.Stat(p.input); err == nil {
		t.Error("the run's token and variables are still there")
	}
	for _, name := range []string{"ansible_operator_build_info", "ansible_operator_reconcile_result", "ansible_operator_reconciles"} {
		if gathered(t, name) == "" {
			t.Errorf("there is no metric %s", name)
		}
	}
	must(t, r.Client.Delete(t.Context(), cr))
	r.awaitGone("a")
}

func TestASpecThatMovesDuringARunIsRunWithoutItsEvent(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	cr := r.add("a", values{"size": int64(1)})
	p := r.next("a")
	r.Events("shops").Hold()
	r.edit(cr, int64(2), "spec", "size")
	same(t, "k8s_status past a new spec", p.setStatus("a", func(s values) { s["size"] = 1 }).code, http.StatusConflict)
	p.finish(fails("Report", "409"))

	p = r.next("a")
	if vars := p.read("vars-0.yml"); !strings.Contains(vars, `"size" : 2`) {
		t.Errorf("the second run has the variables %s", vars)
	}
	r.edit(cr, int64(3), "spec", "size")
	restart := r.PauseRequest(trucetest.Match{Verbs: trucetest.Patch, Subresource: "status", Nth: 3}) // After the conflict and its retry.
	p.finish(succeeds)
	restart.Wait()
	r.await("a", "Successful=True/Successful@2")
	same(t, "observedGeneration", r.status("a").Fields["observedGeneration"], any(int64(2)))
	restart.Open()
	r.next("a").finish(succeeds)
	r.await("a", "Successful=True/Successful@3")
	r.Events("shops").Release()
	r.idle("a")
	r.NoErrors()
}

func TestStatusSurvivesLagAndARival(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	cr := r.add("a", nil)
	p := r.next("a")
	r.Events("shops").Hold()
	r.ResetRequests()
	for i := range 2 {
		same(t, "k8s_status under lag", p.setStatus("a", func(s values) { s[fmt.Sprint("step", i)] = "done" }).code, http.StatusOK)
	}
	same(t, "requests", r.Requests(trucetest.Match{Resource: "shops"}), []string{"patch shops/status a: 200", "patch shops/status a: 200"})
	for i, field := range []string{"labels", "annotations"} {
		r.edit(cr, "here", "metadata", field, "rival")
		same(t, "k8s_status past "+field, p.setStatus("a", func(s values) { s[fmt.Sprint("step", i+2)] = "done" }).code, http.StatusOK)
	}

	must(t, trucetest.EditStatus(r.Env, cr, func(cr *untyped) { cr.Object["status"].(values)["theirs"] = "kept" }))
	retried := func(s values) { s["step4"] = "done" }
	same(t, "k8s_status past another's status", p.setStatus("a", retried).code, http.StatusConflict)
	same(t, "its retry", p.setStatus("a", retried).code, http.StatusOK)

	rival := statusWrites
	rival.Times = 3
	round := 0
	r.Before(rival, func() error {
		round++
		return trucetest.Edit(r.Env, cr, func(cr *untyped) { cr.SetAnnotations(map[string]string{"rival": fmt.Sprint(round)}) })
	})
	p.finish(succeeds)
	r.await("a", "Successful=True")
	status := r.status("a").Fields
	delete(status, "conditions")
	same(t, "status", status, values{"step0": "done", "step1": "done", "step2": "done", "step3": "done", "step4": "done", "theirs": "kept", "observedGeneration": int64(1)})
	same(t, "labels", r.get(shops, "a").GetLabels(), map[string]string{"rival": "here"})
	r.NoErrors()
}

func TestTheFinalizerGoesOnlyAfterAWholeSuccess(t *testing.T) {
	r := newRig(t)
	r.startPuppets("vars: {state: present}, finalizer: {name: example.com/cleanup, vars: {state: absent}}")
	cr := r.add("a", nil)
	p := r.next("a")
	same(t, "finalizers at the first run", r.get(shops, "a").GetFinalizers(), []string{"example.com/cleanup"})
	must(t, r.Client.Delete(t.Context(), cr))
	p.finish(succeeds)

	for _, events := range []string{
		fails("Drop", "busy"),
		`{"event":"task","task":"Drop"}`,
		`{"event":"host","host":"db","counts":{"unreachable":1}}` + "\n" + `{"event":"end"}`,
		`{"event":"requeue","task":"Wait","message":"0s"}` + "\n" + succeeds,
		succeeds,
	} {
		p = r.next("a")
		same(t, "vars", p.read("vars-1.yml")+p.read("vars-2.yml"), "{state: present}\n{state: absent}\n")
		r.await("a", "Ready=False")
		p.finish(events)
	}
	r.awaitGone("a")
}

func TestRequeueAfterSkipsTheVerdict(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	r.add("a", nil)
	r.next("a").finish(`{"event":"requeue","task":"Wait","message":"1s"}` + "\n" + succeeds)
	p := r.next("a")
	same(t, "conditions", r.conditions("a"), "Running=True/Running@1")
	same(t, "observedGeneration", r.status("a").Fields["observedGeneration"], any(int64(1)))
	p.finish(succeeds)
	r.await("a", "Successful=True/Successful@1 Failure=False/@1 Ready=True")
	r.NoErrors()
}

func (r *rig) order(name string) string {
	r.t.Helper()
	var types []string
	for _, c := range r.status(name).Fields["conditions"].([]any) {
		types = append(types, c.(values)["type"].(string))
	}
	return strings.Join(types, " ")
}

// The orders are operator-sdk's, with Ready after them.
func TestConditionsThatChangeMoveToTheEnd(t *testing.T) {
	r := newRig(t)
	r.startPuppets("watchAnnotationsChanges: true")
	cr := r.add("a", nil)
	p := r.next("a")
	p.setStatus("a", func(s values) {
		s["conditions"] = append(s["conditions"].([]any), values{"type": "Lit", "status": "True"})
	})
	p.finish(succeeds)
	r.await("a", "Successful=True")
	same(t, "after a success", r.order("a"), "Lit Running Successful Failure Ready")

	r.edit(cr, "1", "metadata", "annotations", "again")
	for _, step := range []struct{ during, events, after string }{
		{"Lit Failure Successful Running Ready", fails("Light", "no oil"), "Lit Running Failure Successful Ready"},
		{"Lit Failure Successful Running Ready", fails("Light", "no oil"), "Lit Successful Running Failure Ready"},
		{"Lit Successful Failure Running Ready", succeeds, "Lit Running Successful Failure Ready"},
	} {
		p = r.next("a")
		same(t, "during a run", r.order("a"), step.during)
		ending := r.PauseResponse(statusWrites)
		p.finish(step.events)
		ending.Wait()
		same(t, "after it", r.order("a"), step.after)
		ending.Open()
	}
}

func TestARolesReadyIsKept(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	// setIfMissing writes nothing if the stored condition has the given fields.
	setIfMissing := func(want values) func(values) {
		return func(ready values) {
			if ready["status"] != want["status"] {
				clear(ready)
				maps.Copy(ready, want)
			}
		}
	}
	for name, c := range map[string]struct {
		change func(ready values)
		want   string
	}{
		"bare":        {setIfMissing(values{"type": readyType, "status": "False"}), "Ready=False/<nil>"},
		"in-place":    {func(ready values) { ready["status"] = "False" }, "Ready=False/RunInProgress"},
		"same-reason": {setIfMissing(values{"type": readyType, "status": "False", "reason": runFailed, "message": "The import failed"}), "Ready=False/RunFailed"},
	} {
		r.add(name, nil)
		r.next(name).finish(fails("Wait", "not yet")) // That leaves the operator's own Ready False.
		p := r.next(name)
		p.setStatus(name, func(s values) { c.change(operator.Status{Fields: s}.Condition(readyType)) })
		p.finish(succeeds)
		r.await(name, "Successful=True")
		if got := r.conditions(name); !strings.Contains(got, c.want) {
			t.Errorf("%s: the conditions are %s, want %s", name, got, c.want)
		}
	}
}

func TestTheStatusOfAnEarlierReleaseIsTakenOver(t *testing.T) {
	r := newRig(t)
	cr := r.add("a", nil)
	stored, err := os.ReadFile("testdata/polling-status.json")
	must(t, err)
	must(t, r.Client.Status().Patch(t.Context(), cr, client.RawPatch(mergePatch, stored)))
	r.startPuppets("")
	r.next("a").finish(succeeds)
	r.await("a", "Ready=True/RunSucceeded@1")
}

func TestReadyUnderASchemaThatDropsFields(t *testing.T) {
	for _, c := range []struct {
		kind schema.GroupVersionKind
		want any
	}{{noMessages, "True"}, {noReasons, nil}} {
		t.Run(c.kind.Kind, func(t *testing.T) {
			r := newRig(t)
			r.kind = c.kind
			r.startPuppets("")
			r.add("a", nil)
			r.next("a").finish(fails("Wait", "not yet"))
			r.next("a").finish(succeeds)
			r.await("a", "Successful=True")
			same(t, "Ready", r.status("a").Condition(readyType)["status"], c.want)
		})
	}
}

func TestStatusPassesAnotherPythonClientsLabel(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	cr := r.add("a", nil)
	p := r.next("a")
	got := p.setStatus("a", func(s values) {
		s["lit"] = true
		must(t, r.Client.Patch(t.Context(), cr, client.RawPatch(mergePatch, []byte(`{"metadata":{"labels":{"room":"hall"}}}`)), client.FieldOwner("OpenAPI-Generator")))
	})
	same(t, "code, label and status", []any{got.code, got.GetLabels()["room"], r.status("a").Fields["lit"]}, []any{http.StatusOK, "hall", true})
}

func TestMetricsHaveBothNamesOfAController(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	r.add("a", nil)
	r.next("a")
	families, err := metrics.Registry.Gather()
	must(t, err)
	var got []string
	for _, family := range families {
		for _, m := range family.GetMetric() {
			series := family.GetName()
			for _, label := range m.GetLabel() {
				series += " " + label.GetValue()
			}
			got = append(got, series)
		}
	}
	for _, name := range []string{"shop-controller", "shop-v1-controller"} {
		for _, want := range []string{"controller_runtime_reconcile_total NAME success", "workqueue_adds_total NAME NAME"} {
			if want = strings.ReplaceAll(want, "NAME", name); !slices.Contains(got, want) {
				t.Errorf("there is no series %s", want)
			}
		}
	}
}

func TestUnmanagedStatusShowsOnlySetupErrors(t *testing.T) {
	r := newRig(t)
	r.startPuppets("manageStatus: false, watchAnnotationsChanges: true")
	cr := r.named(shops, "a")
	cr.SetAnnotations(map[string]string{annotationPrefix + "reconcile-period": "soon"})
	r.Create(cr)
	r.await("a", "Failure=True/Failed@1")
	if message := r.warning("a"); !strings.Contains(message, `"soon" is not a duration`) {
		t.Errorf("the Event says %q", message)
	}
	r.edit(cr, "10ms", "metadata", "annotations", annotationPrefix+"reconcile-period")
	r.next("a").finish(succeeds)
	r.next("a") // The period has passed.
	same(t, "conditions", r.conditions("a"), "")
	same(t, "status", r.status("a").Fields["observedGeneration"], nil)
}

func TestAKindWithoutGenerationRunsOnAnyUpdateButItsOwn(t *testing.T) {
	r := newRig(t)
	r.kind = configMaps
	r.startPuppets("manageStatus: false, selector: {matchLabels: {run: it}}, finalizer: {name: example.com/cleanup, vars: {}}")
	cr := r.named(configMaps, "a")
	cr.SetLabels(map[string]string{"run": "it"})
	r.Create(cr)
	r.next("a").finish(succeeds)
	r.idle("a")
	r.edit(cr, "blue", "data", "color")
	p := r.next("a")
	if vars := p.read("vars-0.yml"); !strings.Contains(vars, `"__configmap"`) || !strings.Contains(vars, `"blue"`) {
		t.Errorf("the variables are %s", vars)
	}
}

// watchChild returns a wait until the child of the run's process, which ignores SIGTERM, has gone.
func (p *puppet) watchChild() (awaitDeath func()) {
	p.t.Helper()
	pipe, err := os.OpenFile(filepath.Join(p.input, "child"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(p.t, err)
	return func() {
		p.t.Helper()
		defer func() { _ = pipe.Close() }()
		p.Eventually(func() error { _, err := io.ReadAll(pipe); return err })
	}
}

func TestATimeoutFailsTheRun(t *testing.T) {
	r := newRig(t)
	r.startPuppets("runTimeout: 1s")
	r.add("a", nil)
	r.await("a", "Failure=True")
	same(t, "Event", r.warning("a"), "the run was ended at its timeout of 1s")
}

func TestShutdownWaitsForARun(t *testing.T) {
	r := newRig(t)
	r.core.ShutdownTimeout = time.Hour
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	r.Interrupt()
	r.awaitLog("Shutdown signal received", 1)
	same(t, "a write during shutdown", p.send(http.MethodPost, "/api/v1/~/configmaps", configMap("late", "red")).code, http.StatusCreated)
	p.finish(succeeds)
	r.Stop()
	r.await("a", "Successful=True")
}

func TestShutdownThenEndsTheProcessGroup(t *testing.T) {
	r := newRig(t)
	r.core.ShutdownTimeout = 2 * time.Second
	r.startPuppets("finalizer: {name: example.com/cleanup, vars: {}}")
	cr := r.add("a", nil)
	r.next("a").finish(succeeds)
	must(t, r.Client.Delete(t.Context(), cr))
	awaitDeath := r.next("a").watchChild()
	r.Stop()
	awaitDeath()
	same(t, "finalizers", r.get(shops, "a").GetFinalizers(), []string{"example.com/cleanup"})
	if got := r.conditions("a"); strings.Contains(got, "Failure=True") || strings.Contains(got, "Successful=True") {
		t.Errorf("an interrupted run left a verdict: %s", got)
	}
}

func TestTheShutdownTimeoutCanBeNoneOrEndless(t *testing.T) {
	t.Run("zero ends a run at once", func(t *testing.T) {
		r := newRig(t)
		r.core.ShutdownTimeout = 0
		r.startPuppets("")
		r.add("a", nil)
		awaitDeath := r.next("a").watchChild()
		r.Stop()
		awaitDeath()
		// Had it waited, the run would have been killed in time to say so.
		same(t, "conditions", r.conditions("a"), "Running=True/Running@1 Ready=Unknown/RunInProgress@1")
	})
	t.Run("a negative one lets it finish", func(t *testing.T) {
		r := newRig(t)
		r.core.ShutdownTimeout = -time.Second
		r.startPuppets("")
		r.add("a", nil)
		p := r.next("a")
		r.Interrupt()
		r.awaitLog("Shutdown signal received", 1)
		r.GoesQuiet()
		p.finish(succeeds)
		r.Stop()
		same(t, "Successful", r.status("a").Condition(successfulType)["status"], any("True"))
	})
}

func TestLosingTheLeaseEndsRunsAtOnce(t *testing.T) {
	r := newRig(t)
	r.exit = make(chan error, 1)
	r.core.LeaderElect, r.core.LeaseName, r.core.LeaseNamespace = true, "lock", r.Namespace
	r.core.RenewDeadline, r.core.ShutdownTimeout = 5*time.Second, time.Hour
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	awaitDeath := p.watchChild()

	const lost = "Failed to renew lease"
	r.Before(trucetest.Match{Resource: "leases", Times: trucetest.Forever}, func() error {
		if r.logged(lost) != "" {
			return errors.New("having lost the Lease, the operator waits on a request while its runs go on")
		}
		return nil
	})
	lease := r.named(coordinationv1.SchemeGroupVersion.WithKind("Lease"), "lock")
	must(t, r.Client.Patch(t.Context(), lease, client.RawPatch(mergePatch, []byte(`{"spec":{"holderIdentity":"rival","leaseDurationSeconds":3600}}`))))
	r.awaitLog(lost, 1)
	awaitDeath()
	same(t, "the operator's end", fmt.Sprint(<-r.exit), "leader election lost")
	same(t, "conditions", r.conditions("a"), "Running=True/Running@1 Ready=Unknown/RunInProgress@1")
	same(t, "the holder", r.get(lease.GroupVersionKind(), "lock").Object["spec"].(values)["holderIdentity"], any("rival"))
	if _, err := p.try(http.MethodPost, mapsPath, configMap("late", "red")); err == nil {
		t.Error("the run can still reach the server")
	}
}

func TestAClusterScopedResource(t *testing.T) {
	r := newRig(t)
	r.kind = malls
	r.startPuppets("finalizer: {name: example.com/cleanup, vars: {}}")
	name := r.Namespace // No other test has it.
	cr := r.add(name, nil)

	p := r.next(name)
	var vars struct {
		Meta map[string]string `yaml:"ansible_operator_meta"`
	}
	must(t, yaml.Unmarshal([]byte(p.read("vars-0.yml")), &vars))
	same(t, "ansible_operator_meta", vars.Meta, map[string]string{"name": name, "namespace": ""})
	const roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	p.warm(mapsPath)
	p.warm(roles)
	dependents := []reply{p.send(http.MethodPost, mapsPath, configMap("x", "red")), p.send(http.MethodPost, roles, `{"metadata":{"generateName":"mall-"}}`)}
	p.finish(succeeds)

	for _, dependent := range dependents {
		r.await(name, "Running=True/Successful")
		same(t, "owners of the "+dependent.GetKind(), ownersOf(&dependent.untyped), []string{name})
		must(t, r.Client.Delete(t.Context(), &dependent.untyped))
		r.next(name).finish(succeeds)
	}
	_, err := os.Stat(r.folder(name))
	must(t, err)
	must(t, r.Client.Delete(t.Context(), cr))
	r.next(name).finish(succeeds)
	r.awaitGone(name)
	r.NoErrors()
}

func TestDebugLogsHaveTheOutput(t *testing.T) {
	r := newSerialRig(t)
	r.startPuppets("")
	for value, want := range map[string]int{"true": 1, "false": 0, "loud": 0} {
		t.Setenv("ANSIBLE_DEBUG_LOGS", value)
		const line = `"line"="output of a run"`
		before := len(r.Logged(line))
		r.add(value, nil)
		r.next(value).finish(succeeds)
		r.await(value, "Successful=True")
		same(t, "lines of output with "+value, len(r.Logged(line))-before, want)
	}
}
