package diagnose

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/wire"
)

func TestGroupsAreByObjectCauseAndController(t *testing.T) {
	line := func(controller, namespace, message string) string {
		return fmt.Sprintf(`{"level":"error","controller":%q,"controllerKind":"K","namespace":%q,"error":%q}`+"\n", controller, namespace, message)
	}
	_, report := explain(t, line("a", "one", `pods "p" already exists`)+
		strings.Repeat(line("a", "one", stale("pods", "p")), 3)+
		strings.Repeat(line("a", "two", stale("pods", "p")), 2)+
		line("b", "two", stale("pods", "p")), nil)
	var got []string
	for _, g := range report.Groups {
		got = append(got, fmt.Sprint(g.Count, " ", g.Controller, " ", g.Object.Namespace, " ", g.Cause, " ", g.Certainty, " ", g.FirstAt.Line))
	}
	want := []string{"3 a one undecided  2", "2 a two sibling likely 5", "1 a one already-exists certain 1", "1 b two sibling likely 7"}
	if diff := cmp.Diff(want, got); diff != "" || report.Total() != 7 {
		t.Errorf("total %d; groups (-want +got):\n%s", report.Total(), diff)
	}
}

func TestAConflictThatOneReconcileLogsTwiceCountsOnce(t *testing.T) {
	p, q := stale("pods", "p"), stale("pods", "q")
	logged := func(reconcile int, err string) string { return reconcileLine("saving failed", reconcile, err) }
	returned := func(reconcile int, err string) string {
		return reconcileLine("Reconciler error", reconcile, "saving: "+err)
	}
	for name, c := range map[string]struct {
		log  string
		want int
	}{
		"logged and returned":       {logged(1, p) + returned(1, p), 1},
		"with another in between":   {logged(1, p) + logged(2, q) + returned(1, p) + returned(2, q), 2},
		"in two reconciles":         {logged(1, p) + returned(2, p), 2},
		"on two objects":            {logged(1, p) + returned(1, q), 2},
		"a retry that failed again": {reconcileLine("try 1", 1, p) + reconcileLine("try 2", 1, p) + returned(1, p), 2},
	} {
		if entries, report := explain(t, c.log, nil); len(entries) != c.want || report.Total() != c.want {
			t.Errorf("%s: got %d entries and a total of %d, want %d", name, len(entries), report.Total(), c.want)
		}
	}
}

func TestObjectsPastTheLimitAreStillCounted(t *testing.T) {
	var log strings.Builder
	for i := range maxGroups + 50 {
		log.WriteString(stale("pods", strconv.Itoa(i)))
	}
	entries, report := explain(t, log.String(), nil)
	if g := report.Groups[0]; len(entries) != maxGroups+50 || len(report.Groups) != maxGroups+1 || g.Object.Name != Others || g.Count != 50 {
		t.Errorf("got %d entries and %d groups, the first being %+v", len(entries), len(report.Groups), g)
	}
}

func auditEvent(agent, name, version string, second, code int, body string) string {
	status := `{"code":200}`
	if code != 200 {
		status = fmt.Sprintf(`{"code":%d,"reason":"Conflict","message":%q}`, code, stale("configmaps", name))
	}
	at := fmt.Sprintf("2026-03-04T10:15:%02d.000000Z", second)
	return fmt.Sprintf(`{"kind":"Event","auditID":"%s","stage":"ResponseComplete","verb":"update","userAgent":%[1]q,"objectRef":{"resource":"configmaps","name":%q,"resourceVersion":%q},`+
		`"responseStatus":%s,"requestObject":{"data":{"a":%q}},"requestReceivedTimestamp":%q,"stageTimestamp":%[6]q}`+"\n", agent, name, version, status, body, at)
}

func TestAWinnerLoggedLateKeepsTheOrderOfEntries(t *testing.T) {
	entries, report := explain(t, auditEvent("loser", "c", "7", 2, 409, "x")+
		"E0304 10:15:02.000000 1 a.go:1] "+stale("pods", "p")+
		auditEvent("winner", "c", "7", 1, 200, "y")+
		auditEvent("later", "c", "8", 3, 200, "z"), nil)
	if len(entries) != 2 || entries[0].Audit.Winner.Manager != "winner" || entries[1].Name != "p" {
		t.Fatalf("got %+v", entries)
	}
	check(t, "the audit log", Report{Groups: report.Groups[:1]}, verdict{OtherWriter, Certain, "winner", "differ in data.a"})
}

func TestOneClientsRequestsInFlightAtOnceAreSiblings(t *testing.T) {
	slow := strings.Replace(auditEvent("op", "c", "7", 5, 409, "x"), "10:15:05", "10:15:01", 1)
	_, report := explain(t, auditEvent("op", "c", "7", 2, 200, "y")+slow, nil)
	check(t, "the audit log", report, verdict{Sibling, Likely, "op", "in flight at once"})
}

func TestTheWriteThatMadeTheBaseIsNoWinner(t *testing.T) {
	_, report := explain(t, auditEvent("earlier", "c", "6", 1, 200, "x")+auditEvent("loser", "c", "7", 2, 409, "y"), nil)
	check(t, "the audit log", report, verdict{Undecided, "", "", "does not have the write that won"})
}

func TestAnAuditLogIsHeldWithinBounds(t *testing.T) {
	var log strings.Builder
	body := strings.Repeat("x", 256<<10)
	const objects = 100
	for i := range objects {
		name := strconv.Itoa(i)
		log.WriteString(auditEvent("winner", name, "7", 1, 200, body) + auditEvent("loser", name, "7", 2, 409, body))
	}
	paired := 0
	a := Analysis{}
	a.Each = func(e Entry) {
		if e.Audit.Winner != nil {
			paired++
		}
	}
	if err := a.Read("log", strings.NewReader(log.String())); err != nil {
		t.Fatal(err)
	}
	if len(a.audit.trails) >= objects || a.audit.writeBytes > maxWriteBytes || a.audit.waitingBytes > maxWaitingBytes {
		t.Errorf("%d objects and %d+%d bytes are held", len(a.audit.trails), a.audit.writeBytes, a.audit.waitingBytes)
	}
	if a.Report(t.Context(), nil); paired != objects {
		t.Errorf("%d of %d were paired", paired, objects)
	}
}

func TestGoogleCloudAuditEntriesArePaired(t *testing.T) {
	entry := func(agent, second, status string) string {
		return `{"insertId":"` + agent + `","timestamp":"2026-03-04T10:15:0` + second + `Z","protoPayload":{"methodName":"io.k8s.core.v1.pods.patch",` +
			`"resourceName":"core/v1/namespaces/shop/pods/p","requestMetadata":{"callerSuppliedUserAgent":"` + agent + `/v1"},` +
			`"request":{"metadata":{"labels":{"by":"x"}}},"status":` + status + `}}`
	}
	failure := fmt.Sprintf(`{"code":10,"message":%q}`, stale("pods", "p"))
	_, report := explain(t, "["+entry("loser", "2", failure)+","+entry("winner", "1", "{}")+"]", nil)
	check(t, "the export", report, verdict{OtherWriter, Likely, "winner", "metadata.labels[by]"})
}

func TestAGuessedObjectIsCalledAGuess(t *testing.T) {
	const record = `{"controller":"w","controllerKind":"Widget","namespace":"shop","name":"pear","error":%q}`
	const apply = `Apply failed with 1 conflict: conflict with "helm": .spec.replicas`
	for message, guessed := range map[string]bool{
		apply: true,
		"the object has been modified; please apply your changes":     true,
		"applying object shop/web apps/v1, Kind=Deployment: " + apply: false,
		stale("pods", "p"): false,
	} {
		_, report := explain(t, fmt.Sprintf(record, message), nil)
		if evidence := strings.Join(report.Groups[0].Evidence, " "); strings.Contains(evidence, "being reconciled") != guessed {
			t.Errorf("%s: got %q", message, evidence)
		}
	}
}

func TestALogBesideItsAuditLogPointsToIt(t *testing.T) {
	_, report := explain(t, "E0304 10:15:02.000000 1 a.go:1] "+stale("configmaps", "c")+
		auditEvent("winner", "c", "7", 1, 200, "y")+auditEvent("loser", "c", "7", 2, 409, "x"), nil)
	check(t, "both logs", Report{Groups: report.Groups[:1]}, verdict{Undecided, "", "", `see the group by "loser"`})
}

func TestALaterWriteOnlyStandsInForAWinnerThatTheLogLacks(t *testing.T) {
	later := strings.Replace(auditEvent("later", "c", "8", 1, 200, "y"), `"requestObject"`, `"responseObject":{"metadata":{"resourceVersion":"9"}},"requestObject"`, 1)
	entries, report := explain(t, later+auditEvent("loser", "c", "7", 2, 409, "x"), nil)
	check(t, "the audit log", report, verdict{OtherWriter, Likely, "later", "taken for the winner"})
	if got := entries[0].Audit.PairedBy; got != ByTime {
		t.Errorf("paired by %s", got)
	}
}

// The server notes the end of a request after it has answered, so the retry can
// seem to begin before the failure.
func TestAWriteThatBeganAfterTheFailedOneIsNotAmongItsRivals(t *testing.T) {
	event := func(agent, base, result string, second, code int, fields string) string {
		object := func(version string) string { return `{"metadata":{"resourceVersion":"` + version + `"` + fields + `}` }
		return strings.Replace(auditEvent(agent, "c", base, second, code, ""), `"requestObject":{"data":{"a":""}}`, `"requestObject":`+object(base)+`,"responseObject":`+object(result), 1)
	}
	const labelled = `,"labels":{"a":"b"}}`
	failed := strings.Replace(event("op", "7", "", 5, 409, `},"data":{"a":"2"}`), "10:15:05", "10:15:03", 1)
	_, report := explain(t, event("maker", "6", "7", 1, 200, `},"data":{"a":"1"}`)+event("ci", "7", "8", 2, 200, labelled+`,"data":{"a":"1"}`)+
		failed+event("op", "8", "9", 4, 200, labelled+`,"data":{"a":"2"}`), nil)
	check(t, "the audit log", report, verdict{OtherFields, Certain, "ci", "metadata.labels[a]"})
}

func TestAPatchsDirectivesAreNoFields(t *testing.T) {
	patch := `{"@type":"k8s.io/Patch","status":{"$setElementOrder/conditions":[{"type":"Ready"}],"phase":"Running"}}`
	if diff := cmp.Diff([]string{"status.phase"}, fieldsOf(patched(&logscan.Request{Verb: wire.Patch, Sent: patch}))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
