// Command helm measures truce operator on a chart of three objects, as a process
// of its own on a real API server. It fails if a target is missed. Linux only.
package main

import (
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/truce-k8s/truce/bench/internal/command"
)

//go:embed fixture
var fixture embed.FS

func main() { command.Main(run) }

func run(ctx context.Context) error {
	truce := flag.String("truce", "", "the `binary` to measure (default: build it)")
	small := flag.Int("resources", 50, "how many resources to create at once")
	large := flag.Int("many", 500, "how many for the run that shows growth")
	plan := flag.String("plan", "", "time --plan instead, beside the dry runs of this Helm `binary`")
	flag.Parse()
	if *small < 1 || *large < *small {
		return errors.New("-resources must be at least 1, and -many at least that")
	}

	dir, err := os.MkdirTemp("", "truce-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, fixture); err != nil {
		return err
	}
	if *truce == "" {
		if *truce, err = command.BuildTruce(ctx, dir); err != nil {
			return err
		}
	}

	// How many of a binary's pages are resident depends on how its file was written: one straight from the linker can add 25 MiB.
	measured := filepath.Join(dir, "measured")
	if output, err := exec.CommandContext(ctx, "cp", *truce, measured).CombinedOutput(); err != nil {
		return fmt.Errorf("copying the binary: %w: %s", err, output)
	}

	if *plan != "" {
		return timePlans(ctx, measured, *plan, filepath.Join(dir, "fixture"), *small, *large)
	}

	var results []result
	for _, l := range []load{{*small, true}, {*small, false}, {*large, false}} {
		if err := withOperator(ctx, measured, filepath.Join(dir, "fixture"), func(ctx context.Context, c cluster) error {
			r, err := measure(ctx, c.admin, c.operator, l)
			results = append(results, r)
			return err
		}); err != nil {
			return fmt.Errorf("%d resources: %w", l.resources, err)
		}
	}
	return errors.Join(printResults(results), judge(results[0], results[1], results[2]))
}

func printResults(results []result) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range []struct {
		name string
		cell func(result) string
	}{
		{"Resources", func(r result) string { return fmt.Sprint(r.resources) }},
		{"Rival's annotations", func(r result) string { return fmt.Sprint(r.annotations) }},
		{"All deployed after", func(r result) string { return r.deployedAfter.Round(100 * time.Millisecond).String() }},
		{"Operator's CPU time", func(r result) string { return r.cpu.Round(10 * time.Millisecond).String() }},
		{"Requests per resource", func(r result) string { return fmt.Sprintf("%.1f", r.requestsEach()) }},
		{"Conflict or error lines", func(r result) string { return fmt.Sprint(len(r.complaints)) }},
		{"Revisions per resource", func(r result) string { return fmt.Sprint(float64(r.revisions) / float64(r.resources)) }},
		{"Requests in an idle period", func(r result) string { return fmt.Sprint(r.idleRequests) }},
		{"Slowest repair of drift", func(r result) string { return r.slowestRepair.Round(10 * time.Millisecond).String() }},
		{"Peak memory", func(r result) string { return fmt.Sprintf("%.0f MiB", r.peakMiB) }},
		{"Anonymous memory at the end", func(r result) string { return fmt.Sprintf("%.0f MiB", r.anonymousMiB) }},
	} {
		fmt.Fprint(out, row.name)
		for _, r := range results {
			fmt.Fprint(out, "\t", row.cell(r))
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

func judge(contended, small, large result) error {
	var missed []error
	want := func(ok bool, target string) {
		if !ok {
			missed = append(missed, errors.New("missed: "+target))
		}
	}
	for _, r := range []result{contended, small, large} {
		want(len(r.complaints) == 0, "no conflict or error line\n"+strings.Join(r.complaints, ""))
		want(r.requestsEach() <= 18, "at most 18 requests per resource")
		want(r.revisions == r.resources, "one revision each")
		want(r.idleRequests == 0, "no request in an idle period")
		want(r.slowestRepair <= 2*time.Second, "drift repaired within 2 s")
	}
	want(contended.peakMiB < 100, "peak memory under 100 MiB")
	growth := float64(large.resources) / float64(small.resources)
	want(large.deployedAfter.Seconds() <= growth*small.deployedAfter.Seconds(), "time grows no faster than the count")
	want(large.peakMiB <= growth*small.peakMiB, "memory grows no faster than the count")
	return errors.Join(missed...)
}
