package diagnose

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

var goCall = regexp.MustCompile(`\b(truce|client|retry)\.[A-Z]|\bGo\b`)

// reconcileLine is a record of controller-runtime's logger in the reconcile with this number.
func reconcileLine(message string, reconcile int, err string) string {
	return fmt.Sprintf(`{"level":"error","msg":%q,"controller":"web","controllerKind":"Web","namespace":"shop","name":"web","reconcileID":"r%d","error":%q}`+"\n", message, reconcile, err)
}

func inDyingNamespace(resource string) string {
	return resource + ` "web" is forbidden: unable to create new content in namespace shop because it is being terminated`
}

func TestAdviceFollowsFromWhoWrote(t *testing.T) {
	web := strings.TrimSpace(stale("deployments.apps", "web"))
	apply := func(owner string) string {
		return "Apply failed with 1 conflict: conflict with " + owner + " using apps/v1: .spec.replicas"
	}
	const patch = "Error from server (Conflict): error when applying patch:\n%s\nto:\nfor: \"web.yaml\": %s"
	for _, c := range []struct {
		log    string
		writer Writer
		says   string
	}{
		{fmt.Sprintf(patch, `{"metadata":{"resourceVersion":"8"}}`, web), Kubectl, "Remove metadata.resourceVersion"},
		{fmt.Sprintf(patch, `{"spec":{"replicas":3}}`, web), Kubectl, "Run it again"},
		{`Error from server (AlreadyExists): namespaces "shop" already exists`, Kubectl, "kubectl apply"},
		{"Error: UPGRADE FAILED: " + web, Helm, "Run it again"},
		{"Sync failed: one or more objects failed to apply, reason: " + web, GitOps, "resourceVersion"},

		{"I0304 10:15:01.120034 1 deployment_controller.go:5] Error syncing deployment shop/web: " + web, Kubernetes, "harmless"},
		{"[pod/kube-controller-manager-a/main] E0304 10:15:01.120034 1 a.go:5] " + web, Kubernetes, "harmless"},
		{"  Warning  Failed  4s (x2 over 1m)  horizontal-pod-autoscaler  " + web, Kubernetes, "harmless"},
		{strings.Replace(auditEvent("kube-controller-manager/v1.37.2", "c", "7", 2, 409, "x"), "\n", "", 1), Kubernetes, "harmless"},
		{fmt.Sprintf(`{"msg":"Reconciler error","controller":"deployment-controller","error":%q}`, web), Go, "retry.RetryOnConflict"},
		{"E0304 10:15:01.120034 1 deployment_controller.go:5] " + web, Go, "truce.NewManager"},

		{"io.fabric8.kubernetes.client.KubernetesClientException: " + web, OtherLanguage, "truce run"},
		{fmt.Sprintf("ApiException: (409)\nReason: Conflict\nHTTP response body: %q", web), OtherLanguage, "truce run"},
		{"io.kubernetes.client.openapi.ApiException: Conflict", OtherLanguage, "response's body"},
		{fmt.Sprintf(`fatal: [localhost]: FAILED! => {"msg": %q}`, web), Ansible, "truce run"},
		{web, "", "For a program in another language, `truce run"},

		{"error: " + apply(`"kube-controller-manager" with subresource "scale"`), Kubectl, "Do not force"},
		{"error: " + apply(`"kube-controller-manager"`), Kubectl, "Do not force"},
		{"E0304 10:15:01.120034 1 a.go:5] " + apply(`"keda"`), Go, "Do not force"},
		{"error: " + apply(`"kubectl" with subresource "scale"`), Kubectl, "--force-conflicts"},
		{apply(`"ci"`) + "\nPlease review the fields above--they currently have other managers.", Kubectl, "--force-conflicts"},
		{"Error: shop/web failed to run apply: " + apply(`"ci"`), Terraform, "force_conflicts = true"},
		{"error: Preview failed: " + apply(`"ci"`), Pulumi, "pulumi.com/patchForce"},
		{"Apply failed with 1 conflict", "", "--owners"},

		{`Operation cannot be fulfilled on namespaces "shop": The system is ensuring all content is removed`, "", "status.conditions"},
		{`E0304 10:15:01.120034 1 framework.go:9] "Plugin Failed" err=` + strconv.Quote(web), Kubernetes, "harmless"},
		{"a.b.ClientException: no Pod db-0 in StatefulSet db: " + web, OtherLanguage, "truce run"},
		{`E0304 10:15:01.120034 1 status_manager.go:9] ` + web, Kubernetes, "harmless"},
		{fmt.Sprintf(`{"ts":1772619301.1,"caller":"disruption/disruption.go:9","err":%q}`, web), Kubernetes, "harmless"},
		{`E0304 10:15:01.120034 1 controller.go:9] logger="resourceclaim-controller" err=` + strconv.Quote(web), Kubernetes, "harmless"},
		{`E0304 10:15:01.120034 1 controller.go:9] controller="job" err=` + strconv.Quote(web), Go, "retry.RetryOnConflict"},
		{`E0304 10:15:01.120034 1 serviceaccounts_controller.go:9] serviceaccounts "default" already exists`, Kubernetes, "harmless"},
		{`  Warning  FailedCreate  4s (x30 over 2h5m)  statefulset-controller  pods "db-0" already exists`, Kubernetes, "who owns that one"},
		{`E0304 10:15:01.120034 1 leaderelection.go:9] ` + stale("configmaps", "lock"), Go, "candidates for leader"},

		{reconcileLine("Reconciler error", 1, `cannot patch "web" with kind Deployment: `+web), Helm, "Helm's library"},
		{reconcileLine("upgrade failed", 1, "failed to replace object: "+web), Helm, "metadata.resourceVersion"},
		{reconcileLine("upgrade failed", 1, "conflict occurred while applying object shop/web apps/v1, Kind=Deployment: "+apply(`"ci"`)), Helm, "ForceConflicts"},

		{reconcileLine("Reconciler error", 1, inDyingNamespace("secrets")), Go, "NamespaceTerminatingCause"},
		{"Error from server (Forbidden): " + inDyingNamespace("secrets"), Kubectl, "Wait until the namespace is gone"},
		{"E0304 10:15:01.120034 1 event.go:9] " + inDyingNamespace("events"), Go, "harmless"},
		{"POST at: /pods: " + stale("clusterresourcequotas.quota.openshift.io", "q"), "", "under this quota"},
	} {
		_, report := explain(t, c.log, nil)
		if len(report.Groups) != 1 {
			t.Errorf("%s: got %+v", c.log, report)
			continue
		}
		g := report.Groups[0]
		text := g.Fix + " " + g.FixWithTruce
		if g.Writer != c.writer || !strings.Contains(text, c.says) || c.says == "Do not force" && strings.Contains(text, "take them") {
			t.Errorf("%s:\ngot writer %q and %q, want %q and %q", c.log, g.Writer, text, c.writer, c.says)
		}
	}
}

func TestAnAlreadyExistsThatLastsIsNoLaggingCache(t *testing.T) {
	for seconds, wantLasting := range map[string]bool{
		"0":                false,
		"0 1 2":            false,
		"0 1 7200 7201":    false,
		"0 41 123":         true,
		"1000 500 0":       true,
		"0 7200 7500 7800": true,
	} {
		var log strings.Builder
		for second := range strings.FieldsSeq(seconds) {
			offset, err := time.ParseDuration(second + "s")
			if err != nil {
				t.Fatal(err)
			}
			fmt.Fprintln(&log, conflictTime.Add(offset).Format(time.RFC3339), `ERROR Reconciler error configmaps "web" already exists`)
		}
		_, report := explain(t, log.String(), nil)
		if g := report.Groups[0]; strings.Contains(g.Fix, "selector") != wantLasting || strings.Contains(g.FixWithTruce, "NewManager") == wantLasting {
			t.Errorf("at seconds %s: got %+v", seconds, g.Advice)
		}
	}
}

func TestCheckIsOfferedOnlyForTheUsersOwnRaces(t *testing.T) {
	web := stale("pods", "web")
	for log, want := range map[string]bool{
		reconcileLine("Reconciler error", 1, web):                         true,
		reconcileLine("Reconciler error", 1, `pods "web" already exists`): true,
		"ApiException: " + web:                                            true,
		"Error from server (Conflict): " + web:                            false,
		"E0304 10:15:01.120034 1 schedule_one.go:9] " + web:               false,
		stale("leases.coordination.k8s.io", "lock"):                       false,
		stale("resourcequotas", "team"):                                   false,
		`Apply failed with 1 conflict: conflict with "ci": .spec.size`:    false,
	} {
		if _, report := explain(t, log, nil); strings.Contains(report.Groups[0].Check, "truce check") != want {
			t.Errorf("%s: got %q", log, report.Groups[0].Check)
		}
	}
}

func TestAllAdviceCanBeFollowed(t *testing.T) {
	for cause := range cures {
		for _, kind := range []logscan.Type{logscan.StaleVersion, logscan.UIDPrecondition, logscan.AlreadyExists, logscan.FieldOwnership, logscan.Other} {
			for _, w := range writers {
				for _, rule := range []string{"", "strict"} {
					g := Group{Type: kind, Writer: w.writer, Finding: Finding{Cause: cause, Rule: rule}}
					g.advise()
					switch text := g.Fix + " " + g.FixWithTruce; {
					case g.Summary == "" || g.Fix == "" || g.FixWithTruce == "":
						t.Errorf("%s, %s by %s: a part is missing from %+v", kind, cause, w.writer, g.Advice)
					case w.writer != Go && goCall.MatchString(text):
						t.Errorf("%s, %s by %s: advice for Go: %s", kind, cause, w.writer, text)
					case regexp.MustCompile(`\bmerges\b`).MatchString(text):
						t.Errorf("%s, %s by %s: nothing is merged by default: %s", kind, cause, w.writer, text)
					case regexp.MustCompile(`(?i)\bpatch\b`).MatchString(text) && !strings.Contains(text, "replaces whole lists"):
						t.Errorf("%s, %s by %s: a patch without the warning about lists: %s", kind, cause, w.writer, text)
					}
				}
			}
		}
	}
}

func TestARefusalSettlesTheCause(t *testing.T) {
	for refusal, want := range map[string]verdict{
		`(spec-changed): why; "kubectl-edit" changed spec.color; this write changes status.phase`: {Overtaken, Certain, "kubectl-edit", "changed status.phase"},
		`(same-field): why; "ci" changed spec.size; this write changes spec.size`:                 {SameField, Certain, "ci", "the same field"},
		`(observe-only): why; "ci" changed metadata.labels[a]`:                                    {OtherFields, Certain, "ci", "labels[a]"},
		`(yet-to-come): why; "a", "b" changed spec.size`:                                          {OtherWriter, Certain, "", "rule yet-to-come"},
		`(strict): why; "ci" changed metadata.labels[a]`:                                          {OtherWriter, Certain, "ci", "rule strict"},
		`(unknown-outcome): why; "ci" changed spec.size`:                                          {Undecided, "", "ci", "rule unknown-outcome"},
		`(no-base): why; the other writer was "ci"`:                                               {OtherWriter, Certain, "ci", "rule no-base"},
		`(own-write): why`:  {OwnCache, Certain, "", "rule own-write"},
		`(unreadable): why`: {Undecided, "", "", "rule unreadable"},
	} {
		_, report := explain(t, strings.TrimSpace(stale("pods", "p"))+": not merged "+refusal, nil)
		check(t, refusal, report, want)
		if advice := report.Groups[0].FixWithTruce; !strings.Contains(advice, "in use already") {
			t.Errorf("%s: got %q", refusal, advice)
		}
	}
}

func TestAdviceToAProgramThatUsesTruce(t *testing.T) {
	plain := strings.TrimSpace(stale("pods", "p"))
	refused := plain + ": not merged (spec-changed): why"
	const report = `{"level":"info","msg":"Truce: x","report":"merge"}` + "\n"
	for name, c := range map[string]struct{ log, says, saysNot string }{
		"not wrapped":                   {reconcileLine("Reconciler error", 1, refused), "Wrap the reconciler", "log call"},
		"wrapped, and logs it":          {reconcileLine("saving failed", 1, refused), "without the log call", "Wrap"},
		"not wrapped, and logs it":      {reconcileLine("saving failed", 1, refused) + reconcileLine("Reconciler error", 1, refused), "without the log call", "No reconcile failed"},
		"wrapped":                       {reconcileLine("Requeueing after a conflict", 1, refused), "nothing failed", "Wrap"},
		"wrapped, and it recurs":        {reconcileLine("Requeueing after a conflict", 1, refused) + reconcileLine("Reconciler error", 2, refused), "truce.Mutate", "Wrap"},
		"a second client":               {report + reconcileLine("Reconciler error", 1, plain), "another client", "NewManager"},
		"could be merged":               {reconcileLine("Reconciler error", 1, plain+": not merged (observe-only): why"), "truce.MergeFor", "--merge"},
		"behind the proxy":              {"truce: 409 on update of pods shop/p: not merged (observe-only): why", "--merge", "MergeFor"},
		"a delete of a replaced object": {reconcileLine("Reconciler error", 1, `Operation cannot be fulfilled on Pod "p": the UID in the precondition (a) does not match: not merged (recreated): why`), "in use already", "NewManager"},
		"not confirmed":                 {reconcileLine("Reconciler error", 1, plain+": not confirmed (deleting): why"), "in use already", "NewManager"},
	} {
		_, r := explain(t, c.log, nil)
		if got := r.Groups[0].FixWithTruce; len(r.Groups) != 1 || !strings.Contains(got, c.says) || strings.Contains(got, c.saysNot) {
			t.Errorf("%s: got %q in %d groups, want %q and not %q", name, got, len(r.Groups), c.says, c.saysNot)
		}
	}
}

func TestReportsAreCountedByCallSiteGravestFirst(t *testing.T) {
	line := func(sort, at, name string) string {
		return fmt.Sprintf(`{"level":"info","msg":"Truce: x","report":%q,"at":%q,"kind":"Pod","object":"shop/%s"}`+"\n", sort, at, name)
	}
	_, report := explain(t, line("yet-to-come", "a.go:1", "p")+line("merge", "a.go:1", "p")+line("merge", "a.go:1", "q")+line("merge", "a.go:2", "p")+line("lost-update", "a.go:1", "p"), nil)
	var got []string
	for _, r := range report.Reports {
		got = append(got, fmt.Sprint(r.Sort, " ", r.At, " ", r.Count, " ", r.FirstAt.Line))
	}
	if diff := cmp.Diff([]string{"lost-update a.go:1 1 5", "yet-to-come a.go:1 1 1", "merge a.go:1 2 2", "merge a.go:2 1 4"}, got); diff != "" || report.Total() != 0 {
		t.Errorf("%d conflicts; reports (-want +got):\n%s", report.Total(), diff)
	}
}

func TestOneRemainingCauseIsNotUndecided(t *testing.T) {
	if f := agreed([]Finding{undecided("It fits nothing."), found(OtherWriter, Likely, "It fits.")}); f.Cause != OtherWriter || f.Certainty != Likely {
		t.Errorf("got %+v", f)
	}
}
