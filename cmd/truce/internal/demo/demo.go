// Package demo runs the same reconcilers on stock controller-runtime and on
// Truce, through forced races on a real API server, and counts what happens.
package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/controlplane"
)

// A Scenario is one race. To add one, write it in a file of its own and list it in [Scenarios].
type Scenario struct {
	Name    string
	Summary string
	// reconciles is how many it takes when no work is repeated needlessly.
	reconciles int
	// mergedReconciles, if set, is the same under MergeFor, and adds a row for that.
	mergedReconciles int
	// standby starts the manager while stage.formerLeader holds its Lease.
	standby bool
	// setUp adds the controllers to the stage. The verdict is asked once they
	// have finished, and says what is wrong with the outcome, if anything.
	setUp func(*stage) (verdict, error)
}

// A verdict is given every stored version of the Widget, oldest first.
type verdict func(history []*Widget) (wrong string)

// Scenarios returns all scenarios, in the order they are shown.
func Scenarios() []Scenario {
	return []Scenario{twoStep, siblings, longTask, overtaken, apply, patch, handover}
}

// Select returns the scenarios with the given names, or all if there are none.
func Select(names ...string) ([]Scenario, error) {
	all := Scenarios()
	var known []string
	for _, s := range all {
		known = append(known, s.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown scenario %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(all, func(s Scenario) bool { return len(names) > 0 && !slices.Contains(names, s.Name) }), nil
}

// Run plays each scenario on each client. It leaves CRDs and namespaces on
// the server of cfg, which should be a throwaway one.
func Run(ctx context.Context, cfg *rest.Config, scenarios []Scenario) (Report, error) {
	return run(ctx, cfg, scenarios, contenders)
}

func run(ctx context.Context, cfg *rest.Config, scenarios []Scenario, contenders []contender) (Report, error) {
	if err := controlplane.InstallCRDs(cfg, crds()); err != nil {
		return Report{}, err
	}
	return playAll(ctx, cfg, "", scenarios, contenders)
}

// crds are the kinds that the scenarios need.
func crds() []*apiextensionsv1.CustomResourceDefinition {
	return []*apiextensionsv1.CustomResourceDefinition{widgetCRD(), cachedImageCRD()}
}

// playAll plays everything at once: in namespace, where the runs' objects differ
// by name, or if that is empty in a new namespace for each run.
func playAll(ctx context.Context, cfg *rest.Config, namespace string, scenarios []Scenario, contenders []contender) (Report, error) {
	report := Report{Scenarios: make([]ScenarioReport, len(scenarios))}
	plays, ctx := errgroup.WithContext(ctx)
	for i, scenario := range scenarios {
		contenders := contenders
		if scenario.mergedReconciles > 0 {
			contenders = append(slices.Clip(contenders), merging)
		}
		results := make([]Result, len(contenders))
		report.Scenarios[i] = ScenarioReport{
			Name: scenario.Name, Summary: scenario.Summary, Results: results,
			reconciles: map[string]int{truceName: scenario.reconciles, mergingName: scenario.mergedReconciles},
		}
		for j, contender := range contenders {
			widget := types.NamespacedName{Name: "example"}
			if namespace != "" {
				widget = types.NamespacedName{Namespace: namespace, Name: scenario.Name + "-" + strings.ToLower(strings.ReplaceAll(contender.name, "+", "-"))}
			}
			plays.Go(func() (err error) {
				if results[j], err = play(ctx, cfg, widget, scenario, contender); err != nil {
					return fmt.Errorf("%s on %s: %w", scenario.Name, contender.name, err)
				}
				return nil
			})
		}
	}
	return report, plays.Wait()
}
