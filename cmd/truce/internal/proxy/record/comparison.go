package record

import (
	"io"
	"time"
)

// A Comparison is a finding of truce check, with the two runs that show it. Its text must be fit to show.
type Comparison struct {
	Title, Fault, Cure, Replay string
	Harms                      []string
	Reference, Faulty          []Event
}

// An Event is a stored write or, if it has a Mark, something else that happened in a run.
type Event struct {
	Time                        time.Time
	Writer, Text, Version, Mark string
	Deletion                    bool
	Rows                        []Row
}

// WriteComparisons writes a page like that of [Recorder.WriteHTML], with the runs of each comparison side by side.
func WriteComparisons(w io.Writer, program string, summary []string, comparisons []Comparison) error {
	type finding struct {
		Comparison
		Charts []chart
	}
	findings := make([]finding, len(comparisons))
	for i, c := range comparisons {
		findings[i].Comparison = c
		if len(c.Reference) > 0 {
			findings[i].Charts = append(findings[i].Charts, draw(2*i, "The reference", timelineOf(c.Reference)))
		}
		findings[i].Charts = append(findings[i].Charts, draw(2*i+1, "The run with the harm", timelineOf(c.Faulty)))
	}
	return writePage(w, "check", struct {
		Program  string
		Summary  []string
		Findings []finding
	}{program, summary, findings})
}

func timelineOf(events []Event) *timeline {
	var t timeline
	for _, e := range events {
		shown := e.Rows[:min(len(e.Rows), maxChanges)]
		t.moments = append(t.moments, moment{
			Time: e.Time, Writer: e.Writer, Text: e.Text, Version: e.Version, Deletion: e.Deletion,
			Label: e.Mark, Mark: e.Mark, Rows: shown, Omitted: len(e.Rows) - len(shown),
		})
	}
	return &t
}
