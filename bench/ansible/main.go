// Command ansible measures truce operator with real Ansible on a real API server.
// It fails if a target is missed. Run it from the folder bench.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/bench/internal/command"
	"github.com/truce-k8s/truce/internal/controlplane"
)

const example = "../examples/ansible"

func main() { command.Main(run) }

func run(ctx context.Context) (err error) {
	resources := flag.Int("resources", 20, "how many resources meet the rival; 0 leaves that out")
	rounds := flag.Int("rounds", 9, "how many runs to time, each beside a bare one; 0 leaves that out")
	truce := flag.String("truce", "", "the `binary` to measure (default: build it)")
	flag.Parse()
	if _, err := os.Stat(example); err != nil {
		return fmt.Errorf("run this from the folder bench: %w", err)
	}
	// Gathering facts would lengthen both sides, and so flatter the ratio.
	if err := os.Setenv("ANSIBLE_GATHERING", "explicit"); err != nil {
		return err
	}
	s := &server{truce: *truce}
	if s.plane, err = controlplane.Start(ctx, controlplane.Options{Progress: os.Stderr}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.plane.Stop()) }()
	if s.truce == "" {
		if s.truce, err = command.BuildTruce(ctx, s.plane.Dir()); err != nil {
			return err
		}
	}
	if err := controlplane.InstallCRDs(s.plane.Config(), nil, example+"/config/crd"); err != nil {
		return err
	}
	if s.admin, err = client.NewWithWatch(s.plane.Config(), client.Options{FieldOwner: "rival"}); err != nil {
		return err
	}
	if *rounds > 0 {
		err = s.idle(ctx, *rounds)
	}
	if *resources > 0 {
		err = errors.Join(err, s.contend(ctx, *resources))
	}
	return err
}
