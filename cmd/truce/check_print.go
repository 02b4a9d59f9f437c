package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/check"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/record"
)

// A progressPrinter rewrites one line of a terminal. Elsewhere it prints a line for news, and one now and then.
type progressPrinter struct {
	out        io.Writer
	isTerminal bool
	last       check.Progress
	printed    time.Time
}

func newProgressPrinter(out io.Writer) *progressPrinter {
	_, isTerminal := terminal(out)
	return &progressPrinter{out: out, isTerminal: isTerminal}
}

func (p *progressPrinter) update(now check.Progress) {
	line := now.Doing
	if line == "" {
		line = fmt.Sprintf("%d of %s done, %s", now.Done, counted(now.Plans, "plan"), counted(now.Findings, "finding"))
	}
	if now.Left >= time.Second {
		line += fmt.Sprintf(", about %v left", now.Left.Round(time.Second))
	}
	if p.isTerminal {
		fmt.Fprintf(p.out, "\r\x1b[Ktruce: %s", line)
	} else if now.Doing != p.last.Doing || now.Findings != p.last.Findings || time.Since(p.printed) > 10*time.Second {
		fmt.Fprintln(p.out, "truce:", line)
		p.last, p.printed = now, time.Now()
	}
}

func (p *progressPrinter) print(line string) {
	p.clear()
	fmt.Fprintln(p.out, line)
}

func (p *progressPrinter) clear() {
	if p.isTerminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

func printCheck(s *screen, result *check.Result) error {
	for i, f := range result.Findings {
		s.linef("%s", styled{bold, findingTitle(i, f)})
		s.paragraph(styled{faint, "  Fault   "}, f.What+otherPlans(f))
		label := "  Harm    "
		for _, text := range f.Differences {
			s.paragraph(styled{faint, label}, text)
			label = "          "
		}
		for _, line := range f.Output {
			s.linef("            %s", line)
		}
		s.linef("")
		for _, e := range f.Timeline {
			text := styled{"0", e.Text}
			if e.IsFault() {
				text.style = red
			}
			s.linef("  %s  %-10s  %s", styled{faint, fmt.Sprintf("%6.2fs", float64(e.Milliseconds)/1000)}, e.Actor, text)
		}
		s.linef("")
		s.paragraph(styled{faint, "  Cure    "}, f.Cure)
		s.linef("%s%s", styled{faint, "  Replay  "}, f.Replay)
		s.linef("")
	}
	for _, line := range checkSummary(result) {
		s.paragraph(styled{faint, ""}, line)
	}
	return s.Flush()
}

func findingTitle(index int, f *check.Finding) string {
	return fmt.Sprintf("%d. %s: %s, %s", index+1, f.Fault, f.Harm, f.Object)
}

func otherPlans(f *check.Finding) string {
	if f.Plans == 1 {
		return ""
	}
	var names []string
	for _, fault := range f.Faults {
		names = append(names, string(fault))
	}
	return fmt.Sprintf(" %d plans end so (%s).", f.Plans, strings.Join(names, ", "))
}

func checkSummary(result *check.Result) []string {
	line := fmt.Sprintf("%s in %s, %v.", counted(len(result.Findings), "finding"), counted(result.Plans, "plan"), time.Duration(result.Seconds)*time.Second)
	if result.NotReached > 0 {
		line += fmt.Sprintf(" Not reached, as the fault's write never came: %d.", result.NotReached)
	}
	if result.Unconfirmed > 0 {
		line += fmt.Sprintf(" Dropped, as no replay showed the harm again: %d.", result.Unconfirmed)
	}
	var leftOut []string
	for _, fault := range check.Faults {
		if n := result.LeftOut[fault]; n > 0 {
			leftOut = append(leftOut, fmt.Sprint(n, " ", fault))
		}
	}
	if len(leftOut) > 0 {
		line += " Left out, for lack of time: " + strings.Join(leftOut, ", ") + "."
	}
	return append([]string{line}, result.Notes...)
}

// writeCheckPage leaves out the command's arguments, as the page of truce run does.
func writeCheckPage(w io.Writer, program string, result *check.Result) error {
	var comparisons []record.Comparison
	for i, f := range result.Findings {
		comparisons = append(comparisons, record.Comparison{
			Title: findingTitle(i, f), Fault: f.What + otherPlans(f), Harms: append(f.Differences, f.Output...), Cure: f.Cure, Replay: "--replay " + shellquote(f.Plan),
			Reference: pageEvents(f.Reference), Faulty: pageEvents(f.Faulty),
		})
	}
	return record.WriteComparisons(w, program, checkSummary(result), comparisons)
}

func pageEvents(events []check.Event) (drawn []record.Event) {
	for _, e := range events {
		event := record.Event{Time: e.Time, Writer: e.Actor, Text: e.Text, Version: e.Version, Deletion: e.Deletion}
		switch {
		case e.IsFault():
			event.Mark = "fault"
		case e.Code != 0:
			event.Mark = fmt.Sprint(e.Code)
		case e.Version == "":
			continue
		}
		for _, c := range e.Changes {
			event.Rows = append(event.Rows, record.Row(c))
		}
		drawn = append(drawn, event)
	}
	return drawn
}
