// Command commands times truce run and truce history as users call them, each beside
// its peers, on a real API server. It needs Linux, and kubectl in PATH.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/truce-k8s/truce/bench/internal/command"
	"github.com/truce-k8s/truce/internal/controlplane"
)

func main() { command.Main(run) }

// A server is a control plane that serves Blobs, and the binary to measure on it.
type server struct {
	plane             *controlplane.ControlPlane
	direct            connection
	truce, kubeconfig string
	rounds            int
}

func run(ctx context.Context) (err error) {
	s := &server{}
	work := flag.String("work", "", "proxy or history (default: both)")
	flag.StringVar(&s.truce, "truce", "", "the `binary` to measure (default: build it)")
	flag.IntVar(&s.rounds, "rounds", 5, "how many times each contender does each job")
	flag.Parse()
	if s.rounds < 1 || !slices.Contains([]string{"", "proxy", "history"}, *work) {
		return errors.New("-rounds must be at least 1, and -work either proxy or history")
	}
	if s.plane, err = controlplane.Start(ctx, controlplane.Options{Progress: os.Stderr}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.plane.Stop()) }()
	if s.truce == "" {
		if s.truce, err = command.BuildTruce(ctx, s.plane.Dir()); err != nil {
			return err
		}
	}
	s.kubeconfig = filepath.Join(s.plane.Dir(), "bench.kubeconfig")
	if _, err := s.plane.WriteKubeconfig(s.kubeconfig); err != nil {
		return err
	}
	if err := controlplane.InstallCRDs(s.plane.Config(), []*apiextensionsv1.CustomResourceDefinition{blobCRD}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	if s.direct, err = connect(s.plane.Config()); err != nil {
		return err
	}
	// The server answers a list with 429 until its cache of a new resource is ready.
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := s.direct.send(ctx, http.MethodGet, "", nil)
		return err == nil, nil
	}); err != nil {
		return fmt.Errorf("waiting for the server to list Blobs: %w", err)
	}
	if *work != "history" {
		err = s.timeProxy(ctx)
	}
	if *work != "proxy" && err == nil {
		err = s.timeHistory(ctx)
	}
	return err
}

// command returns a program that knows no cluster but this one.
func (s *server) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + s.plane.Dir(), "PATH=" + os.Getenv("PATH")}, os.Stderr
	return cmd
}

var blobCRD = &apiextensionsv1.CustomResourceDefinition{
	ObjectMeta: metav1.ObjectMeta{Name: "blobs.bench.example.com"},
	Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: "bench.example.com", Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Blob", Plural: "blobs"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: "v1", Served: true, Storage: true,
			Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
		}},
	},
}

// A timing is what one contender took for one job, over all rounds.
type timing struct {
	waits []time.Duration
	cpu   time.Duration
}

func (t timing) median() string {
	return milliseconds(slices.Sorted(slices.Values(t.waits))[len(t.waits)/2])
}

func (t timing) meanCPU() string { return milliseconds(t.cpu / time.Duration(len(t.waits))) }

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1000) }
