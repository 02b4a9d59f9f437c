package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

func printReport(out *screen, report diagnose.Report, limit int) {
	if report.Total()+len(report.Reports) == 0 {
		out.linef("No Kubernetes conflicts found.")
	}
	if report.Total() > 0 {
		printConflicts(out, report, limit)
	}
	if len(report.Reports) > 0 {
		if report.Total() > 0 {
			out.linef("")
		}
		printLibraryReports(out, report.Reports, limit)
	}
}

func printLibraryReports(out *screen, reports []diagnose.LibraryReport, limit int) {
	out.linef("%s from Truce.", styled{bold, counted(len(reports), "report")})
	for _, r := range reports[:min(limit, len(reports))] {
		out.linef("\n%s at %s: %s", styled{bold, r.Sort}, cmp.Or(r.At, "an unknown place"), objectTitle(r.Object))
		seen := fmt.Sprintf("%s:%d", r.FirstAt.File, r.FirstAt.Line)
		if r.Count > 1 {
			seen += fmt.Sprintf(", and %d more from this call", r.Count-1)
		}
		for _, row := range [][2]string{{"Seen", seen}, {"Meaning", r.Summary}, {"Rule", r.Rule},
			{"Fields", diagnose.Few(r.Fields)}, {"Writers", diagnose.Few(r.OtherWriters)}, {"Fix", r.Cure}} {
			if row[1] != "" {
				out.paragraph(label(row[0]), row[1])
			}
		}
	}
	if len(reports) > limit {
		out.linef("\nNot shown: %s. Raise --limit, or use -o json.", counted(len(reports)-limit, "report"))
	}
}

func printConflicts(out *screen, report diagnose.Report, limit int) {
	out.linef("%s in %s.", styled{bold, counted(report.Total(), "conflict")}, counted(len(report.Groups), "group"))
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
		if g.Check != "" {
			out.paragraph(label("Check"), g.Check)
		}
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

var certaintyStyle = map[diagnose.Certainty]style{diagnose.Certain: green, diagnose.Likely: cyan}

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

	verdict := styled{yellow, string(g.Cause)}
	if g.Cause != diagnose.Undecided {
		verdict = styled{certaintyStyle[g.Certainty], fmt.Sprintf("%s (%s)", g.Cause, g.Certainty)}
	}
	out.linef("%s%s", label("Cause"), verdict)
	out.paragraph(label(""), g.Summary)
	heading := "Owners"
	for _, o := range g.Owners {
		out.paragraph(label(heading), fmt.Sprintf("%q%s owns %s", o.Manager, via(o.Subresource), cmp.Or(diagnose.Few(o.Fields), "fields that the log cuts off")))
		heading = ""
	}
	if len(g.Evidence) > 0 {
		out.paragraph(label("Evidence"), strings.Join(g.Evidence, " "))
	}
	printWrites(out, g.Finding)
}

func printWrites(out *screen, f diagnose.Finding) {
	won := "  ← likely won"
	if f.Certainty == diagnose.Certain {
		won = "  ← won"
	}
	heading := "Writes"
	for _, w := range f.Writes {
		if f.Winner != nil && f.Winner.Version == w.Version && f.Winner.AuditID == w.AuditID {
			out.linef("%s%s%s", label(heading), writeLine(w), styled{yellow, won})
		} else {
			out.linef("%s%s", label(heading), writeLine(w))
		}
		heading = ""
	}
	if f.Failed != nil {
		out.linef("%s%s%s", label(heading), writeLine(*f.Failed), styled{red, "  ← failed"})
	}
}

func writeLine(w diagnose.Write) string {
	text := fmt.Sprintf("%s  %s %s%s", timestamp(w.Time), cmp.Or(w.Manager, unattributed), cmp.Or(string(w.Event), string(w.Verb)), via(w.Subresource))
	if w.User != "" {
		text += " as " + w.User
	}
	if len(w.Fields) > 0 {
		text += ": " + diagnose.Few(w.Fields)
	}
	return text
}

// unattributed stands for the field manager of a write that left no trace.
const unattributed = "(unattributed)"

func objectTitle(o logscan.Object) string {
	switch {
	case o.Name == "":
		return cmp.Or(o.Resource, "an object that the log does not name")
	case o == logscan.Object{Name: diagnose.Others}:
		return "further objects, counted together"
	}
	return strings.TrimSuffix(strings.TrimPrefix(o.Resource+"/"+o.Name, "/")+" in "+o.Namespace, " in ")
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
