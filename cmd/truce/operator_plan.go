package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/internal/safe"
)

// The exit codes of --plan, besides 0 for no change and 1 for no plan.
const (
	exitPlanChanges = 2
	exitPlanFails   = 3
)

var (
	actionStyles = map[operator.Action]style{operator.Adopt: green, operator.Skip: faint, operator.Fail: red}
	diffStyles   = map[string]style{"+": green, "-": red, "@": cyan}
	needs        = map[operator.Need]string{operator.Now: "needed now", operator.Later: "needed later", operator.Optional: "optional"}
)

// printPlan returns the plan's exit code as an error, unless that is 0.
func printPlan(w io.Writer, plan *operator.Plan, asJSON bool) error {
	out := newScreen(w)
	if asJSON {
		data, err := safe.JSON(plan, "", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n", data)
	} else {
		printPlanText(out, plan)
	}
	switch err := out.Flush(); {
	case err != nil:
		return err
	case plan.Fails():
		return exitCode(exitPlanFails)
	case plan.Changes():
		return exitCode(exitPlanChanges)
	}
	return nil
}

func printPlanText(out *screen, plan *operator.Plan) {
	named := func(kind, namespace, name string) string {
		return kind + " " + strings.TrimPrefix(namespace+"/"+name, "/")
	}
	counts := map[operator.Action]int{}
	for _, r := range plan.Resources {
		counts[r.Action]++
		look, ok := actionStyles[r.Action]
		if !ok {
			look = yellow
		}
		out.linef("%s %s: %s", styled{look, string(r.Action)}, named(r.Kind, r.Namespace, r.Name), strings.Join(strings.Fields(r.Reason), " "))
		for _, hook := range r.Hooks {
			out.linef("  run %s", hook)
		}
		for _, c := range r.Changes {
			title := c.Verb + " " + named(c.Kind, c.Namespace, c.Name)
			if c.Hook != "" {
				title += ", a " + c.Hook + " hook"
			}
			out.linef("  %s", styled{bold, title})
			for line := range strings.Lines(c.Diff) {
				out.linef("    %s", styled{diffStyles[line[:1]], strings.TrimSuffix(line, "\n")})
			}
		}
	}
	for _, watch := range plan.Unplanned {
		out.linef("not planned: %s", watch)
	}
	if len(plan.Roles) > 0 {
		out.linef("\nThe operator needs:")
	}
	for _, role := range plan.Roles {
		printRole(out, role)
	}
	if len(plan.Lacking) > 0 {
		out.linef("\nThe role may not:")
	}
	for _, p := range plan.Lacking {
		out.linef("  %s (%s)", p, needs[p.Need])
	}
	out.linef("\n%d to adopt, %d to upgrade, %d to install, %d to uninstall, %d skipped, %d failing",
		counts[operator.Adopt], counts[operator.Upgrade], counts[operator.Install], counts[operator.Uninstall], counts[operator.Skip], counts[operator.Fail])
}

// printRole prints YAML with a line for each rule.
func printRole(out *screen, role operator.Role) {
	list := func(items []string) string {
		text, _ := json.Marshal(items) // They are strings.
		return strings.ReplaceAll(string(text), `","`, `", "`)
	}
	out.linef("---\napiVersion: %s\nkind: %s\nmetadata:\n  name: %s", role.APIVersion, role.Kind, role.Metadata.Name)
	if role.Metadata.Namespace != "" {
		out.linef("  namespace: %s", strconv.Quote(role.Metadata.Namespace))
	}
	out.linef("rules:")
	for _, rule := range role.Rules {
		names := ""
		if len(rule.ResourceNames) > 0 {
			names = ", resourceNames: " + list(rule.ResourceNames)
		}
		out.linef("  - {apiGroups: %s, resources: %s%s, verbs: %s}", list(rule.APIGroups), list(rule.Resources), names, list(rule.Verbs))
	}
}
