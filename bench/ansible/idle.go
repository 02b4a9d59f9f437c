package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const (
	targetRatio    = 1.1
	targetRequests = 3
)

// idle times runs of the example's role that change nothing, in turn with bare ones.
func (s *server) idle(ctx context.Context, rounds int) (err error) {
	r, err := s.start(ctx, "ansible/fixture/idle.yaml", "--ansible-roles-path="+example)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.stop()) }()
	cr := r.memcached("idle")
	if err := s.admin.Create(ctx, cr); err != nil {
		return err
	}
	if err := s.awaitSuccess(ctx, cr); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "truce-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if _, err := s.plane.WriteKubeconfig(filepath.Join(dir, "kubeconfig")); err != nil {
		return err
	}

	var ours, bare, ratios []float64
	var requests []string
	// The first round is not counted: it fills both sides' caches of discovery.
	for round := range rounds + 1 {
		began := time.Now()
		if err := runBare(ctx, dir, r.namespace); err != nil {
			return err
		}
		alone := time.Since(began).Seconds()
		r.takeRequests()
		began = time.Now()
		if err := s.rerun(ctx, cr, round); err != nil {
			return err
		}
		if took := time.Since(began).Seconds(); round > 0 {
			ours, bare, ratios = append(ours, took), append(bare, alone), append(ratios, took/alone)
			if made := r.takeRequests(); len(made) > len(requests) {
				requests = made
			}
		}
	}
	ratio := median(ratios)
	fmt.Printf("An idle run, median of %d: %.2f s from the trigger to the status, %.2f s bare; ratio %.2f (%.2f to %.2f)\n",
		rounds, median(ours), median(bare), ratio, slices.Min(ratios), slices.Max(ratios))
	fmt.Printf("Requests in an idle run: at most %d: %q\n", len(requests), requests)
	if ratio > targetRatio || len(requests) > targetRequests {
		return fmt.Errorf("the targets are a ratio of %.1f and %d requests", targetRatio, targetRequests)
	}
	return nil
}

func runBare(ctx context.Context, dir, namespace string) error {
	cmd := exec.CommandContext(ctx, "ansible-playbook", "-i", "localhost,", "-c", "local", "-e",
		fmt.Sprintf(`{"ansible_python_interpreter":"{{ ansible_playbook_python }}","size":1,"memory_megabytes":64,"ansible_operator_meta":{"name":"idle","namespace":%q}}`, namespace),
		"ansible/fixture/bare.yml")
	cmd.Env = append(os.Environ(), "K8S_AUTH_KUBECONFIG="+filepath.Join(dir, "kubeconfig"), "TMPDIR="+dir, "ANSIBLE_ROLES_PATH="+example+"/roles")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("bare ansible-playbook: %w\n%s", err, output)
	}
	return nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
