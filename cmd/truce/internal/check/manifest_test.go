package check

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAScenarioIsReadAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"crd/kustomization.yaml":   "resources: [bases/a.yaml]\n",
		"crd/kustomizeconfig.yaml": "nameReference: []\n",
		"crd/bases/a.yaml":         "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}\n",
		"more/README.md":           "Not a manifest.",
		"more/deep/LIST.YML": `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}},
			{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "x"}, "spec": {"service": {"name": "x"}}}]}`,
		"step.yaml": "\ufeff---\r\n# nothing\r\n---\r\napiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: ns}\r\n---\r\n\r\napiVersion: a/v1\r\nkind: A\r\nmetadata: {name: a, namespace: ns}\r\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	var notes []string
	s, err := readScenario([]string{filepath.Join(dir, "crd"), filepath.Join(dir, "more")}, []string{filepath.Join(dir, "step.yaml")}, func(text string) { notes = append(notes, text) })
	must(t, err)
	if diff := cmp.Diff("[CustomResourceDefinition a] [Secret s Namespace ns] [[A a]] 1", fmt.Sprint(s.crds, s.setup, s.steps, len(notes))); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
