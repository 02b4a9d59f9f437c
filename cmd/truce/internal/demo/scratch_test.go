package demo

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/controlplane"
)

const restrictedPods = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1
    kind: PodSecurityConfiguration
    defaults: {enforce: restricted}
`

// with returns scenario with one more step at the end of its setting up.
func with(scenario Scenario, step func(*stage)) Scenario {
	setUp := scenario.setUp
	scenario.setUp = func(s *stage) (verdict, error) {
		defer step(s)
		return setUp(s)
	}
	return scenario
}

func TestScratchNamespace(t *testing.T) {
	log.SetLogger(logr.Discard())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// As on a real cluster, a Pod needs its ServiceAccount and may have to be restricted.
	admission := filepath.Join(t.TempDir(), "admission.yaml")
	must(os.WriteFile(admission, []byte(restrictedPods), 0o600))
	plane, err := controlplane.Start(t.Context(), controlplane.Options{
		Progress: os.Stderr, GarbageCollection: true,
		Flags: []string{"--disable-admission-plugins=Priority", "--admission-control-config-file=" + admission},
	})
	must(err)
	t.Cleanup(func() { must(plane.Stop()) })
	c, err := client.New(plane.Config(), client.Options{Scheme: newScheme()})
	must(err)
	wantCRDs := func(when string, want int) {
		t.Helper()
		var list apiextensionsv1.CustomResourceDefinitionList
		if must(c.List(t.Context(), &list)); len(list.Items) != want {
			t.Fatalf("%s: %d CRDs are left, want %d", when, len(list.Items), want)
		}
	}

	// A real cluster also puts a ConfigMap into each namespace.
	besideConfigMap := with(siblings, func(s *stage) {
		injected := &corev1.ConfigMap{ObjectMeta: ctrl.ObjectMeta{Namespace: s.widget.Namespace, Name: "kube-root-ca.crt"}}
		s.note(client.IgnoreAlreadyExists(c.Create(t.Context(), injected)))
	})
	report, err := RunInScratchNamespace(t.Context(), plane.Config(), []Scenario{besideConfigMap, longTask, apply}, io.Discard)
	must(errors.Join(err, report.Err()))
	wantCRDs("after a run", 0)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = RunInScratchNamespace(ctx, plane.Config(), []Scenario{with(longTask, func(*stage) { interrupt() })}, io.Discard)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	wantCRDs("after an interrupt", 0)

	theirs := cachedImageCRD()
	must(c.Create(t.Context(), theirs))
	_, err = RunInScratchNamespace(t.Context(), plane.Config(), Scenarios(), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "already has the CRD "+theirs.Name) {
		t.Errorf("got %v, want a refusal to take over a CRD", err)
	}
	wantCRDs("beside another's CRD", 1)
	if must(c.Get(t.Context(), client.ObjectKeyFromObject(theirs), theirs)); theirs.DeletionTimestamp != nil || len(theirs.Labels) > 0 {
		t.Errorf("another's CRD was changed: %+v", theirs.ObjectMeta)
	}

	must(wait.PollUntilContextTimeout(t.Context(), scratchPoll, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		var left corev1.NamespaceList
		err := c.List(ctx, &left, client.MatchingLabels{ownerLabel: ownerValue})
		return len(left.Items) == 0, err
	}))
}
