//go:build unix

package docs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
)

type sample struct {
	// mark is a pattern that tells the block from the others.
	mark string
	// produce returns the real output.
	produce func(*terminal) string
}

const (
	demoMark     = `(?m)^SCENARIO `
	explorerMark = `^trucetest: seed `
)

// samples are the blocks of output.
var samples = []sample{
	{mark: demoMark},     // The scene that runs the demo compares it.
	{mark: explorerMark}, // Its timeline differs from run to run, so only its words are looked for.
	{`^Operation cannot .* try again\n$`, stockConflict},
	{`(?s)^Operation cannot .*not\smerged`, refusal},
	{`^Apply failed`, ownershipConflict},
	{`^truce: watches.yaml`, watchesMistakes},
	{`^truce: 409 on update`, proxiedConflict},
	{`^1 conflict in 1 group`, explanation},
	{`^deployments.apps/api`, fightHistory},
}

func sampleOf(b block) (sample, bool) {
	if i := slices.IndexFunc(samples, func(s sample) bool { return matches(s.mark, b.text) }); i >= 0 {
		return samples[i], true
	}
	return sample{}, false
}

// incidental is what may differ between a sample and a run, besides where lines break.
var incidental = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z|version \d+|\d+ requests`)

func wrongSamples(t *testing.T, tr tree) (found problems) {
	essence := func(text string) string { return incidental.ReplaceAllString(squeeze(text), "_") }
	for _, b := range tr.blocks("text", "") {
		switch s, _ := sampleOf(b); {
		case s.produce != nil:
			if output := s.produce(newTerminal(t)); essence(output) != essence(b.text) {
				found.addf("%s: the real output is:\n%s", b.at, output)
			}
		case s.mark == explorerMark:
			for _, words := range captures(`(did not converge[a-z, ]+|timeline:|replay it with: |TRUCETEST_\w+)`, b.text) {
				if !strings.Contains(tr.code("trucetest", false), words) {
					found.addf("%s: trucetest never says %q", b.at, words)
				}
			}
		}
	}
	return found
}

func wrongDemoTables(tr tree, output string) (found problems) {
	for _, b := range tr.blocks("text", "") {
		if matches(demoMark, b.text) && !strings.HasSuffix(output, "\n"+b.text) {
			found.addf("%s: the demo prints:\n%s", b.at, output)
		}
	}
	return found
}

func TestAWrongDemoTableIsFound(t *testing.T) {
	t.Parallel()
	tr := tree{pages: []page{parsePage("a.md", "```text\nSCENARIO  ERRORS\napply     0\n```\n")}}
	if found := wrongDemoTables(tr, "\nSCENARIO  ERRORS\napply     1\n"); len(found) != 1 {
		t.Errorf("got %q, want one problem", found)
	}
}

// overtaken returns the error of a status write that an edit of the spec has beaten.
func overtaken(term *terminal, c client.Client) string {
	w := term.create("admin", widget)
	term.must(c.Get(term.Context(), client.ObjectKeyFromObject(w), w))
	term.patch("kubectl-edit", w, `{"spec": {"color": "blue"}}`)
	w.Object["status"] = map[string]any{"phase": "Ready"}
	return strings.ReplaceAll(fmt.Sprint(c.Status().Update(term.Context(), w)), "test.example", "example.com")
}

func stockConflict(term *terminal) string {
	term.connect()
	return overtaken(term, term.client)
}

func refusal(term *terminal) string {
	term.connect()
	mgr, err := truce.NewManager(term.config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	term.must(err)
	return overtaken(term, mgr.GetClient())
}

func ownershipConflict(term *terminal) string {
	term.connect()
	term.patch("kubectl-edit", term.create("admin", deployment("web")), `{"spec": {"replicas": 5}}`)
	desired := term.object(strings.Replace(deployment("web"), "replicas: 1", "replicas: 2", 1))
	desired.SetNamespace(term.namespace)
	return fmt.Sprint(truce.Apply(term.Context(), term.client, desired, client.FieldOwner("shop-controller")))
}

func watchesMistakes(term *terminal) string {
	term.write("watches.yaml", `- group: example.com
  version: v1
  kind: Site
  chart: web

- {group: example.com, version: v1, kind: Blog, chart: blog, reconcilePeriod: "30"}
`)
	for _, chart := range []string{"web", "blog"} {
		term.write(chart+"/Chart.yaml", "{apiVersion: v2, name: "+chart+", version: 1.0.0}")
	}
	term.write("web/templates/service.yaml", "kind: Service\n{{ if }}{{ end }}\n")
	_, output := term.start("truce operator --check --watches-file watches.yaml").wait()
	return output
}

func proxiedConflict(term *terminal) string {
	installStockOperator(term)
	p := term.start("truce run -- ./manager")
	p.await("installing")
	labelWidget(term, p)
	term.must(p.stdin.Close())
	_, output := p.wait()
	output = strings.Join(captures(`(?m)^(truce: .*)`, output), "\n")
	return strings.ReplaceAll(output, "widgets.test.example "+term.namespace+"/w", "configmaps default/settings")
}

func explanation(term *terminal) string {
	// The server records whole seconds, and explain orders the writes by them.
	nextSecond := func() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }
	term.connect()
	service := term.create("kubectl-create", `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
	nextSecond()
	term.patch("kubectl-label", service, `{"metadata": {"labels": {"team": "payments"}}}`)
	nextSecond()
	now := time.Now().UTC().Format(time.RFC3339)
	conflict := term.client.Status().Update(term.Context(), service)
	term.write("operator.log", fmt.Sprintf(`{"level":"error","ts":%q,"controller":"web","controllerKind":"Service","namespace":%q,"error":%q}`, now, term.namespace, conflict))
	ready := `{"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": "` + now + `"}]}}`
	term.must(term.client.Status().Patch(term.Context(), service, client.RawPatch(types.MergePatchType, []byte(ready)), client.FieldOwner("manager")))
	return strings.ReplaceAll(term.output("truce explain operator.log"), term.namespace, "shop")
}

func fightHistory(term *terminal) string {
	term.connect()
	api := term.create("kubectl-create", deployment("api"))
	term.patch("kubectl-edit", api, `{"spec": {"replicas": 3}}`)
	term.patch("gitops", api, `{"spec": {"replicas": 1}}`)
	term.patch("kubectl-edit", api, `{"spec": {"replicas": 3}}`)
	return strings.ReplaceAll(term.output("truce history deploy/api"), term.namespace, "shop")
}
