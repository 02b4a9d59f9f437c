//go:build ansible

package ansible

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

func (r *rig) startAnsible(keys string) {
	r.t.Helper()
	r.options.collectionsPath, r.options.rolesPath = "testdata/collections", "testdata"
	r.startFile(writeFile(r.t, filepath.Join(r.t.TempDir(), "watches.yaml"), shopWatch+keys+"}"))
}

// verdict waits for a run to end, and returns Failure's message.
func (r *rig) verdict(name string) string {
	r.t.Helper()
	r.await(name, "Failure=")
	message, _ := r.status(name).Condition(failureType)["message"].(string)
	return message
}

func TestARealRole(t *testing.T) {
	r := newRig(t)
	cr := r.named(shops, "a")
	const text = "hi {{ 6 * 7 }} \"\\ \x00\x7f\u0085\u2028 é 🙂\n"
	cr.SetAnnotations(map[string]string{"note": text})
	cr.Object["spec"] = values{
		"greeting": text, "keyed": values{"{{6*7}}": "x"}, "encoded": "aGkge3sgNiAqIDcgfX0=", "wrapped": values{"__ansible_vault": "plain"},
		"egressIPs": []any{values{"URLPath": "/"}}, "winner": "the spec", "huge": 1e21, strings.Repeat("k", 2000): true, "nothing": nil,
		"named{{6*7}}": true,
		"lookalikes":   []any{"", "007", "1_0", "-1.5e+3", "0x1F", "0b1", "12:30", ".inf", "True", "off", "~", "null", "=", "<<", "*", "7\n", "2020-01-01", "2020-01-01T00:00:00Z"},
	}
	r.Create(cr)
	r.Before(trucetest.Match{Verbs: trucetest.Patch, Subresource: "status", Nth: 2}, func() error {
		return trucetest.Edit(r.Env, cr, func(cr *untyped) { cr.SetAnnotations(map[string]string{"note": text, "rival": "here"}) })
	})
	r.options.tempRoot = t.TempDir()
	r.startAnsible(`role: shop, vars: {winner: the watch, from_watch: "{{ 6 * 7 }}", indirect: "{{ greeting }}"},
    finalizer: {name: example.com/cleanup, role: test.shop.cleanup, vars: {farewell: goodbye}}`)
	r.Events("shops").Hold()

	if failure := r.verdict("a"); failure != "" {
		t.Fatal(failure)
	}
	same(t, "text", r.get(configMaps, "text").Object["data"], any(values{
		"spec": text, "raw": text, "whole": text, "through": text, "key": "{{6*7}}", "decoded": "hi {{ 6 * 7 }}", "vault": "plain",
		"name": "named{{6*7}}",
	}))
	left, _ := filepath.Glob(filepath.Join(r.options.tempRoot, "*", "tmp", "tmp*"))
	same(t, "files left by a lookup", left, nil)
	same(t, "owners", append(ownersOf(r.get(configMaps, "text")), ownersOf(r.get(configMaps, "applied"))...), []string{"a"})
	status := r.status("a")
	same(t, "status", []any{status.Fields["first"], status.Fields["second"], status.Condition("Stocked")["status"]}, []any{"done", "done", "True"})
	same(t, "failures", status.Condition(runningType)["ansibleResult"].(values)["failures"], any(int64(0)))
	same(t, "metric", gathered(t, "shop_openings"), "counter 1")
	output, err := os.ReadFile(filepath.Join(r.folder("a"), "artifacts", "latest", "stdout"))
	must(t, err)
	if all := string(output) + r.logged(""); strings.Contains(all, "hushhush") || !strings.Contains(string(output), "PLAY RECAP") || r.logged("after the rescue") == "" {
		t.Errorf("output and log:\n%s", all)
	}

	r.Events("shops").Release()
	must(t, r.Client.Delete(t.Context(), cr))
	r.awaitGone("a")
	r.awaitLog("cleaned up a, goodbye", 1)
	r.NoErrors()
}

func TestARealPlaybookFailsAndRequeues(t *testing.T) {
	r := newRig(t)
	r.core.Workers = 1
	r.options.args = `-e 'extra="two words"'`
	r.startAnsible("playbook: testdata/cases.yml, markUnsafe: false")
	for name, want := range map[string]string{
		"loop":  "TASK [Check each]: tea is sold out; milk is sold out",
		"quiet": "TASK [Log in]: the message is hidden by no_log",
	} {
		cr := r.add(name, nil)
		same(t, "message", r.verdict(name), want)
		must(t, r.Client.Delete(t.Context(), cr))
	}
	r.add("again", values{"greeting": "{{ 6 * 7 }}"})
	r.awaitLog("greeting 42, two words", 2)
	same(t, "conditions", r.conditions("again"), "Running=True/Running@1")
	same(t, "what no_log hides", r.logged("hushhush"), "")
}

func TestARealFailureIsExplained(t *testing.T) {
	r := newRig(t)
	r.startAnsible("playbook: testdata/failures.yml")
	r.add("a", values{"colour": "red"})
	got := r.verdict("a")
	if !strings.HasPrefix(got, "TASK [Ask the postgres pod about (hidden)]") || !strings.Contains(got, "== 'red'") && !strings.Contains(got, "untrusted") || !strings.Contains(got, "markUnsafe") {
		t.Errorf("the message is %q", got)
	}
	if line := r.logged(`"stderr"="disk is full"`); !strings.Contains(line, "testdata/failures.yml:4") {
		t.Errorf("the failed command is logged as %q", line)
	}
	same(t, "what no_log hides", r.logged("hushhush"), "")
}

func TestARealSyntaxErrorReachesStatus(t *testing.T) {
	r := newRig(t)
	r.startAnsible("playbook: testdata/broken.yml")
	r.add("a", nil)
	if got := r.verdict("a"); !strings.Contains(got, "exit status 4") || !strings.Contains(got, "no_such_module") {
		t.Errorf("the message is %q", got)
	}
}

func TestTheExample(t *testing.T) {
	r := newRig(t)
	r.kind = schema.GroupVersionKind{Group: "cache.example.com", Version: "v1", Kind: "Memcached"}
	r.startFile("../../../../../examples/ansible/watches.yaml")
	cr := r.add("a", values{"size": int64(2)})
	if failure := r.verdict("a"); failure != "" {
		t.Fatal(failure)
	}
	deployment := r.get(schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}, "a-memcached")
	same(t, "replicas", deployment.Object["spec"].(values)["replicas"], any(int64(2)))
	same(t, "owners", ownersOf(deployment), []string{"a"})

	entry := func() error {
		return r.Client.Get(t.Context(), client.ObjectKey{Namespace: "kube-public", Name: r.Namespace + ".a-memcached"}, r.named(configMaps, ""))
	}
	must(t, entry())
	must(t, r.Client.Delete(t.Context(), cr))
	r.awaitGone("a")
	if err := entry(); !apierrors.IsNotFound(err) {
		t.Errorf("reading the directory's entry: %v", err)
	}
	r.NoErrors()
}

func TestARealInventoryReplacesLocalhosts(t *testing.T) {
	r := newSerialRig(t)
	t.Setenv("ANSIBLE_INVENTORY", writeFile(t, filepath.Join(t.TempDir(), "hosts"), "[tills]\nfirst ansible_connection=local coins=7\n"))
	r.startAnsible("playbook: testdata/inventory.yml")
	r.add("a", nil)
	same(t, "message", r.verdict("a"), "TASK [Count]: first has 7 coins")
}
