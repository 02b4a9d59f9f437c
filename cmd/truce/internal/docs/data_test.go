//go:build unix

package docs

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func unusableData(t *testing.T, tr tree) (found problems) {
	for _, b := range tr.blocks("json") {
		if !json.Valid([]byte(b.text)) {
			found.addf("%s: this is not JSON", b.at)
		}
	}
	for _, b := range tr.blocks("yaml") {
		err := errors.New("nothing uses this YAML")
		switch {
		case matches(`(?m)^- \{?alert:`, b.text):
			err = parseAlerts(b.text)
		case matches(`(?m)^- \{?group:`, b.text):
			err = checkWatches(newTerminal(t), b.text)
		case matches(`^spec:`, b.text):
			err = createPod(newTerminal(t), b.text)
		}
		if err != nil {
			found.addf("%s: %v", b.at, err)
		}
	}
	return found
}

// parseAlerts leaves it to wrongMetrics to see that the metrics exist.
func parseAlerts(text string) error {
	var rules []struct {
		Alert, Expr, For    string
		Labels, Annotations map[string]string
	}
	if err := yaml.UnmarshalStrict([]byte(text), &rules); err != nil {
		return err
	}
	for _, rule := range rules {
		if !strings.Contains(rule.Expr, "truce_") {
			return fmt.Errorf("the alert %s uses no metric of Truce's", rule.Alert)
		}
	}
	return nil
}

func checkWatches(term *terminal, text string) error {
	term.copy("examples/helm/chart", "chart")
	term.copy("examples/ansible/roles", "roles")
	term.write("watches.yaml", text)
	if !tags["ansible"] {
		term.program("ansible-playbook", "exit 1") // --check only looks for it.
	}
	if status, output := term.start("RELATED_IMAGE_GATEWAY=nginx truce operator --check").wait(); status != 0 || !matches(`^(\S+ \w+: (helm|ansible)\n)+$`, output) {
		return fmt.Errorf("truce operator --check ends with status %d:\n%s", status, output)
	}
	return nil
}

func createPod(term *terminal, text string) error {
	pod := &unstructured.Unstructured{}
	if err := yaml.UnmarshalStrict([]byte("apiVersion: v1\nkind: Pod\nmetadata: {name: operator}\n"+text), pod); err != nil {
		return err
	}
	// A cluster's admission plugin does this, and the control plane has it off.
	term.must(unstructured.SetNestedField(pod.Object, "default", "spec", "serviceAccountName"))
	term.connect()
	if err := term.client.Create(term.Context(), pod, client.DryRunAll, client.FieldValidation("Strict")); err != nil {
		return err
	}
	// With --help, the flags are parsed and nothing is started.
	for _, words := range captures(`command: \[(truce, .*?), --, `, text) {
		if status, output := term.start(strings.ReplaceAll(words, ",", "") + " --help").wait(); status != 0 {
			return errors.New(output)
		}
	}
	return nil
}
