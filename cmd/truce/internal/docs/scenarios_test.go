//go:build unix

package docs

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/rogpeppe/go-internal/testscript"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/truce-k8s/truce/cmd/truce/internal/check/checktest"
	"github.com/truce-k8s/truce/internal/controlplane"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	testscript.Main(m, map[string]func(){"widget-operator": checktest.Main, "stale-writer": staleWriterMain})
}

// scenarios return what Truce prints in the situation that a page describes.
var scenarios = map[string]func(shell, page) string{
	"README.md":          printDemo,
	"docs/tutorial.md":   printTutorial,
	"docs/check.md":      printFinding,
	"docs/diagnosing.md": printDiagnoses,
	"docs/proxy.md":      printProxiedConflict,
}

// printDemo runs the README's sh blocks. Make only prints its commands, because
// "make test" would run this test again.
func printDemo(sh shell, p page) string {
	printed := startSettings(sh.t).loseRace()
	for _, b := range p.blocks {
		if b.language == "sh" {
			printed += sh.run(`make() { command make -n ANSIBLE_TAG= "$@"; }` + "\n" + b.text)
		}
	}
	return printed
}

func printTutorial(sh shell, p page) (printed string) {
	for _, b := range p.blocks {
		for _, command := range captures(prompt.String(), b.text) {
			printed += sh.run(command)
		}
	}
	return printed
}

func printFinding(sh shell, _ page) string {
	return sh.run(`cd cmd/truce/internal/check/checktest
		truce check --setup crd.yaml -f small.yaml --replay crash,1,secrets,create,1,w -- widget-operator deploys-with-secret || [ $? = 2 ]`)
}

func printDiagnoses(sh shell, _ page) string {
	s := startSettings(sh.t)
	conflict := s.loseRace()
	line := fmt.Sprintf(`{"ts":%q,"controller":"web","namespace":"default","error":%q}`, time.Now().Format(time.RFC3339), conflict)
	s.patch("web", `{"metadata":{"finalizers":["example.com/cleanup"]}}`)
	printed := sh.run(`echo "$2" | truce explain --kubeconfig "$1" --cache-dir "$1.cache" --field-manager web`, s.kubeconfig, line)
	for range 2 {
		s.patch("gitops", `{"data":{"mode":"safe"}}`)
		s.patch("tuner", `{"data":{"mode":"fast"}}`)
	}
	return printed + sh.run(`truce history configmap/settings --kubeconfig "$1" --cache-dir "$1.cache"`, s.kubeconfig)
}

func printProxiedConflict(sh shell, _ page) string {
	s := startSettings(sh.t)
	s.label()
	stale, err := json.Marshal(s.first)
	if err != nil {
		sh.t.Fatal(err)
	}
	return sh.run(`truce run --kubeconfig "$1" -- stale-writer "$2"`, s.kubeconfig, string(stale))
}

// A shell runs scripts from the root of the checkout, with the folder bin first in PATH.
type shell struct {
	t   *testing.T
	bin string
}

// install returns a folder with the truce command.
func install(t *testing.T) string {
	sh := shell{t, t.TempDir()}
	sh.run("go install ./cmd/truce")
	return sh.bin
}

func (sh shell) run(script string, args ...string) string {
	sh.t.Helper()
	cmd := exec.CommandContext(sh.t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = root
	cmd.Env = append(cmd.Environ(), "MAKEFLAGS=", "GOBIN="+sh.bin, "PATH="+sh.bin+":"+os.Getenv("PATH"))
	printed, err := cmd.CombinedOutput()
	if err != nil {
		sh.t.Fatalf("%s\n%v\n%s", script, err, printed)
	}
	return string(printed)
}

// settings is the ConfigMap of the manual's examples, on a server of its own.
type settings struct {
	t          *testing.T
	configMaps typedcorev1.ConfigMapInterface
	kubeconfig string
	// first is the ConfigMap as it was created.
	first *corev1.ConfigMap
}

func startSettings(t *testing.T) *settings {
	t.Helper()
	plane, err := controlplane.Start(t.Context(), controlplane.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = plane.Stop() })
	s := &settings{t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	if _, err := plane.WriteKubeconfig(s.kubeconfig); err != nil {
		t.Fatal(err)
	}
	s.configMaps = kubernetes.NewForConfigOrDie(plane.Config()).CoreV1().ConfigMaps(metav1.NamespaceDefault)
	desired := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"mode": "fast"}}
	if s.first, err = s.configMaps.Create(t.Context(), desired, metav1.CreateOptions{FieldManager: "gitops"}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *settings) patch(manager, body string) {
	s.t.Helper()
	if _, err := s.configMaps.Patch(s.t.Context(), "settings", types.MergePatchType, []byte(body), metav1.PatchOptions{FieldManager: manager}); err != nil {
		s.t.Fatal(err)
	}
}

func (s *settings) label() { s.patch("kubectl-label", `{"metadata":{"labels":{"team":"db"}}}`) }

// loseRace returns the error of an update that a label has overtaken.
func (s *settings) loseRace() string {
	s.label()
	return fmt.Sprint(addFinalizer(s.t.Context(), s.configMaps, s.first.DeepCopy()))
}

func addFinalizer(ctx context.Context, configMaps typedcorev1.ConfigMapInterface, stale *corev1.ConfigMap) error {
	stale.Finalizers = []string{"example.com/cleanup"}
	_, err := configMaps.Update(ctx, stale, metav1.UpdateOptions{FieldManager: "web"})
	return err
}

// staleWriterMain updates the ConfigMap that its argument holds in JSON.
func staleWriterMain() {
	stale := &corev1.ConfigMap{}
	if err := json.Unmarshal([]byte(os.Args[1]), stale); err != nil {
		log.Fatal(err)
	}
	configMaps := kubernetes.NewForConfigOrDie(ctrl.GetConfigOrDie()).CoreV1().ConfigMaps(metav1.NamespaceDefault)
	log.Print(addFinalizer(context.Background(), configMaps, stale))
}
