package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/internal/diagnose"
	"github.com/truce-k8s/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/safe"
)

// jsonReport prints conflicts as they are found, since a log can hold more of
// them than memory.
type jsonReport struct {
	out     *screen
	started bool
	err     error
}

func (j *jsonReport) add(entry diagnose.Entry) {
	before := ",\n    "
	if !j.started {
		before, j.started = "{\n  \"conflicts\": [\n    ", true
	}
	printJSON(j, before, entry, "")
}

func printJSON[T any](j *jsonReport, before string, v T, indent string) {
	prefix := ""
	if indent != "" {
		prefix = before[strings.LastIndexByte(before, '\n')+1:]
	}
	data, err := safe.JSON(v, prefix, indent)
	j.err = cmp.Or(j.err, err)
	fmt.Fprintf(j.out, "%s%s", before, data)
}

func (j *jsonReport) finish(report diagnose.Report) error {
	if !j.started {
		fmt.Fprint(j.out, "{\n  \"conflicts\": [")
	}
	fmt.Fprintf(j.out, "\n  ],\n  \"total\": %d,\n  \"groups\": [", report.Total)
	before := "\n    "
	for _, g := range report.Groups {
		printJSON(j, before, g, "  ")
		before = ",\n    "
	}
	printJSON(j, "\n  ],\n  \"warnings\": ", report.Warnings, "")
	_, err := fmt.Fprint(j.out, "\n}\n")
	return errors.Join(j.err, err)
}

func printReport(out *screen, report diagnose.Report, limit int) {
	if report.Total == 0 {
		out.linef("No Kubernetes conflicts found.")
		return
	}
	out.linef("%s in %s.", styled{bold, counted(report.Total, "conflict")}, counted(len(report.Groups), "group"))
	advised := map[diagnose.Advice]int{}
	for i, g := range report.Groups[:min(limit, len(report.Groups))] {
		printGroup(out, i+1, g)
		if earlier, ok := advised[g.Advice]; ok {
			out.paragraph(label("Fix"), fmt.Sprintf("As for %d.", earlier))
			continue
		}
		advised[g.Advice] = i + 1
		out.paragraph(label("Fix"), g.Fix)
		out.paragraph(label("With Truce"), g.FixWithTruce)
	}
	if len(report.Groups) <= limit {
		return
	}
	byCause := map[diagnose.Cause]int{}
	for _, g := range report.Groups[limit:] {
		byCause[g.Cause] += g.Count
	}
	var counts []string
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		counts = append(counts, fmt.Sprintf("%s %d", cause, byCause[cause]))
	}
	out.linef("\nNot shown: %s, with conflicts by cause: %s. Raise --limit, or use -o json.", counted(len(report.Groups)-limit, "group"), strings.Join(counts, ", "))
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func label(text string) styled { return styled{faint, fmt.Sprintf("   %-12s", text)} }

var certaintyStyle = map[diagnose.Certainty]style{diagnose.Certain: green, diagnose.Likely: cyan, diagnose.Undecided: yellow}

func printGroup(out *screen, number int, g diagnose.Group) {
	by := ""
	if g.Controller != "" {
		by = " by " + g.Controller
	}
	out.linef("\n%d. %s: %s%s", number, styled{bold, objectTitle(g.Object)}, counted(g.Count, string(g.Type)+" conflict"), by)

	seen := fmt.Sprintf("%s:%d", g.FirstAt.File, g.FirstAt.Line)
	if first, last := timestamp(g.FirstSeen), timestamp(g.LastSeen); first != last {
		seen += ", " + first + " to " + last
	} else if !g.FirstSeen.IsZero() {
		seen += ", " + first
	}
	out.linef("%s%s", label("Seen"), seen)

	verdict := fmt.Sprintf("%s (%s)", g.Cause, g.Certainty)
	if g.Cause == diagnose.Unknown {
		verdict = string(g.Certainty)
	}
	out.linef("%s%s", label("Cause"), styled{certaintyStyle[g.Certainty], verdict})
	out.paragraph(label(""), g.Summary)
	heading := "Owners"
	for _, o := range g.Owners {
		out.paragraph(label(heading), fmt.Sprintf("%q%s owns %s", o.Manager, via(o.Subresource), cmp.Or(diagnose.Few(o.Fields), "fields that the log cuts off")))
		heading = ""
	}
	if len(g.Evidence) > 0 {
		out.paragraph(label("Evidence"), strings.Join(g.Evidence, " "))
	}
	heading = "Writes"
	for _, w := range g.Writes {
		printWrite(out, label(heading), w, g.Winner)
		heading = ""
	}
}

func printWrite(out *screen, heading styled, w diagnose.Write, winner *diagnose.Write) {
	text := fmt.Sprintf("%s  %s %s%s", timestamp(w.Time), cmp.Or(w.Manager, "(unattributed)"), w.Verb, via(w.Subresource))
	if w.User != "" {
		text += " as " + w.User
	}
	if len(w.Fields) > 0 {
		text += ": " + diagnose.Few(w.Fields)
	}
	if winner != nil && winner.Version == w.Version && winner.AuditID == w.AuditID {
		out.linef("%s%s  %s", heading, text, styled{yellow, "← won"})
	} else {
		out.linef("%s%s", heading, text)
	}
}

func objectTitle(o logscan.Object) string {
	switch {
	case o.Name == "":
		return cmp.Or(o.Resource, "an object that the log does not name")
	case o.Resource == "":
		return "further objects, counted together"
	case o.Namespace == "":
		return o.Resource + "/" + o.Name
	}
	return o.Resource + "/" + o.Name + " in " + o.Namespace
}

func via(subresource string) string {
	if subresource == "" {
		return ""
	}
	return " via /" + subresource
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return fmt.Sprintf("%-20s", "(time unknown)")
	}
	return t.UTC().Format(time.RFC3339)
}
