package demo

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A Report is what a run counted.
type Report struct {
	Scenarios []ScenarioReport `json:"scenarios"`
}

// A ScenarioReport has one result for each client.
type ScenarioReport struct {
	Name    string   `json:"name"`
	Summary string   `json:"summary"`
	Results []Result `json:"results"`

	// reconciles has the most that each client which is judged may take.
	reconciles map[string]int
}

// A Result is one scenario on one client.
type Result struct {
	Client string `json:"client"`
	// Errors are those that the manager logged.
	Errors     []string `json:"errors"`
	Reconciles int      `json:"reconciles"`
	// Requests are all that followed the informers' start, watches aside.
	Requests []string `json:"requests"`
	// BlockedReads are those that did not return until the watch caught up.
	BlockedReads int `json:"blockedReads"`
	// Right is set if the outcome is the intended one. If not, Wrong says how.
	Right bool   `json:"right"`
	Wrong string `json:"wrong,omitempty"`
	// Note names a cost that the counts do not show.
	Note string `json:"note,omitempty"`
}

// Err says where Truce fell short: by a wrong outcome, a logged error, a
// blocked read or a needless reconcile. The other clients are not judged.
func (r Report) Err() error {
	var errs []error
	for _, scenario := range r.Scenarios {
		for _, result := range scenario.Results {
			reconciles, judged := scenario.reconciles[result.Client]
			if shortfall := result.shortfall(reconciles); judged && shortfall != "" {
				errs = append(errs, fmt.Errorf("%s went wrong on Truce: %s", scenario.Name, shortfall))
			}
		}
	}
	return errors.Join(errs...)
}

func (r Result) shortfall(reconciles int) string {
	switch {
	case !r.Right:
		return r.Wrong
	case len(r.Errors) > 0:
		return "it logged " + r.Errors[0]
	case r.BlockedReads > 0:
		return "a read waited for the watch"
	case r.Reconciles > reconciles:
		return fmt.Sprintf("it took %d reconciles where %d would do", r.Reconciles, reconciles)
	}
	return ""
}

// WriteTable writes the report for people.
func (r Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, scenario := range r.Scenarios {
		fmt.Fprintf(table, "%s\t%s\n", scenario.Name, scenario.Summary)
	}
	fmt.Fprint(table, "\nSCENARIO\tCLIENT\tERRORS\tRECONCILES\tREQUESTS\tBLOCKED READS\tOUTCOME\n")
	for _, scenario := range r.Scenarios {
		name := scenario.Name
		for _, result := range scenario.Results {
			outcome := "right"
			if !result.Right {
				outcome = "WRONG: " + result.Wrong
			} else if result.Note != "" {
				outcome += ", but " + result.Note
			}
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\t%s\n",
				name, result.Client, len(result.Errors), result.Reconciles, len(result.Requests), result.BlockedReads, outcome)
			name = ""
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}
