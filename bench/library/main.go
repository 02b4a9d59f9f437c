// Command library measures Truce beside its peers on a real API server.
//
// Each work runs in rounds, and each round runs every contender once, in an
// order that rotates. A figure is the median of the rounds. Every run checks the
// state that it leaves.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/bench/internal/command"
)

func main() { command.Main(run) }

func works() []work {
	return []work{operatorWork, operatorLoadWork, counterWork, stepsWork, readsWork, convergeWork, applyWork, heapWork, handoverWork, duplicatesWork}
}

func run(ctx context.Context) error {
	var names []string
	for _, w := range works() {
		names = append(names, w.name)
	}
	names = slices.Compact(names)
	only := flag.String("work", strings.Join(names, ","), "the works to run")
	rounds := flag.Int("rounds", 5, "rounds of each work")
	chart := flag.String("chart", "", "also draw the headline figures in this SVG `file`")
	child := flag.String(heapFlag, "", "internal: be this contender in the heap work")
	flag.Parse()
	if *child != "" {
		return heapChild(ctx, *child, flag.Args())
	}
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("-work: there is no %q; there are %s", name, strings.Join(names, ", "))
		}
	}
	if *rounds < 1 {
		return fmt.Errorf("-rounds: %d is less than 1", *rounds)
	}

	var tables []table
	for _, w := range works() {
		if slices.Contains(chosen, w.name) {
			t, err := w.measure(ctx, *rounds)
			if err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			fmt.Println(t.markdown())
			tables = append(tables, t)
		}
	}
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, []byte(drawChart(tables)), 0o600)
}
