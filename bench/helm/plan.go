package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"text/tabwriter"
	"time"
)

// peerReleases is how many releases Helm is timed on. It takes one process for each, so the rest cost the same.
const peerReleases = 5

// timePlans deploys each count of resources, changes the chart, and times the plan of the upgrade beside Helm's dry run.
func timePlans(ctx context.Context, truce, helm, fixture string, counts ...int) error {
	changed := fixture + "-changed"
	if err := os.CopyFS(changed, os.DirFS(fixture)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(changed, "chart/values.yaml"), []byte("{greeting: changed, replicas: 1}"), 0o600); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Resources\t--plan, no change\tCPU\t--plan, an upgrade\tCPU\tHelm's dry run, for each\tCPU")
	for _, count := range counts {
		if err := withOperator(ctx, truce, fixture, func(ctx context.Context, c cluster) error {
			if _, _, err := deploy(ctx, c.admin, load{resources: count}); err != nil {
				return err
			}
			var same, upgrade, peer cost
			plan := []string{truce, "operator", "--plan", "--watches-file"}
			errs := []error{
				same.add(ctx, c, fmt.Sprintf("\n%d to adopt,", count), append(plan, filepath.Join(fixture, "watches.yaml"))...),
				upgrade.add(ctx, c, fmt.Sprintf(", %d to upgrade,", count), append(plan, filepath.Join(changed, "watches.yaml"))...),
			}
			for i := range peerReleases {
				errs = append(errs, peer.add(ctx, c, `index.html: "changed"`, helm, "upgrade", site(i%count).GetName(), filepath.Join(changed, "chart"), "--dry-run=server"))
			}
			fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", count, same, upgrade, cost{peer.wall / peerReleases, peer.cpu / peerReleases})
			return errors.Join(errs...)
		}); err != nil {
			return fmt.Errorf("%d resources: %w", count, err)
		}
	}
	return table.Flush()
}

type cost struct{ wall, cpu time.Duration }

func (c cost) String() string {
	return fmt.Sprintf("%.2f s\t%.2f s", c.wall.Seconds(), c.cpu.Seconds())
}

// add runs a command that must print want. A plan with changes exits with 2, so the code is not judged.
func (c *cost) add(ctx context.Context, on cluster, want string, args ...string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = []string{"KUBECONFIG=" + on.kubeconfig, "HOME=" + filepath.Dir(on.kubeconfig)}
	start := time.Now()
	output, err := cmd.CombinedOutput()
	if !bytes.Contains(output, []byte(want)) {
		return errors.Join(fmt.Errorf("%s did not print %q: %s", cmd, want, output[max(0, len(output)-1000):]), err)
	}
	c.wall += time.Since(start)
	c.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return nil
}
