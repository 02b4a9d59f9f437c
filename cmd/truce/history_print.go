package main

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/safe"
)

// maxValue is how many characters of a value are shown as text.
const maxValue = 100

type historyPrinter struct {
	*screen
	asJSON   bool
	patterns history.Patterns
}

var endings = map[history.End]string{
	history.Beginning:   "No earlier object of this name was found.",
	history.Compacted:   "History starts here: the server has compacted all earlier versions, as it does after 5 to 10 minutes.",
	history.Limit:       "There are earlier changes: raise --limit to see them.",
	history.Unsupported: "The server keeps no earlier versions of this resource.",
}

func (p *historyPrinter) log(title string, log history.Log) error {
	if p.asJSON {
		if err := jsonLine(p.screen, historyStartJSON{"start", log.End}); err != nil {
			return err
		}
	} else {
		p.linef("%s", styled{bold, title})
		p.linef("%s", styled{faint, endings[log.End]})
		if len(log.Steps) == 0 && log.Current != nil && log.End == history.Compacted {
			p.linef("%s", styled{faint, "It has not changed since. --owners shows who wrote its fields, and when."})
		}
	}
	for _, step := range log.Steps {
		if err := p.step(step); err != nil {
			return err
		}
	}
	return p.Flush()
}

func (p *historyPrinter) step(step history.Step) error {
	fights, loop := p.patterns.Observe(step)
	changes := merge.Details(step.Changes)
	if p.asJSON {
		line := historyStepJSON{Event: step.Event, Version: step.Version, authorJSON: authorJSON(step.Author), Inferred: step.Inferred, Fights: fights, Loop: loop}
		for _, c := range changes {
			line.Changes = append(line.Changes, newChangeJSON(c))
		}
		return jsonLine(p.screen, line)
	}

	what := string(step.Event)
	if step.Operation == "Apply" {
		what += " by apply"
	}
	p.linef("\n%s  %s  %s%s  %s", timestamp(step.Time), styled{cyan, cmp.Or(step.Manager, unattributed)}, what, via(step.Subresource), styled{faint, "version " + step.Version})
	if note := attributionNote(step); note != "" {
		p.linef("  %s", styled{faint, note})
	}
	for _, c := range changes {
		p.change(c)
	}
	if step.Event == history.Changed && len(changes) == 0 {
		p.linef("  %s", styled{faint, "No value changed, only the record of who owns what."})
	}
	for _, f := range fights {
		p.linef("  %s", styled{yellow, fightNote(f)})
	}
	if loop != nil {
		text := fmt.Sprintf("! hot loop: %s has written %d times within %s", step.Manager, history.LoopWrites, history.LoopWindow)
		if len(loop.Fields) > 0 {
			text += ", each time changing " + diagnose.Few(loop.Fields)
		}
		p.linef("  %s", styled{yellow, text})
	}
	return p.Flush()
}

func fightNote(f history.Fight) string {
	if f.Managers[0] != "" && f.Managers[1] != "" {
		return fmt.Sprintf("! fight: %s has flipped %d times between %s and %s", f.Field, f.Flips, f.Managers[0], f.Managers[1])
	}
	return fmt.Sprintf("! possible fight: %s has flipped %d times between %s and an unattributed writer, which may be %[3]s itself",
		f.Field, f.Flips, cmp.Or(f.Managers[0], f.Managers[1]))
}

func attributionNote(step history.Step) string {
	switch {
	case step.Inferred:
		return "The writer is inferred: a removal is not recorded, and this manager owned what was removed."
	case step.Manager != "":
		return ""
	case step.Event == history.Gap:
		return "The watch fell behind the server's history. These are the changes of an unknown number of writes."
	case step.Event == history.Deleted || step.Event == history.Deleting:
		return "Only an audit log records who deletes."
	case len((&unstructured.Unstructured{Object: step.After}).GetManagedFields()) == 0:
		return "The object has no managedFields, so the server records no writers until its first server-side apply."
	}
	return "managedFields do not show who made this change. They never do for an update that only removes."
}

func (p *historyPrinter) change(c merge.Change) {
	before, after := show(c.Before), show(c.After)
	switch c.Op {
	case merge.Added:
		p.linef("  %s", styled{green, "+ " + c.Path.String() + ": " + clip(after, 0)})
	case merge.Removed:
		p.linef("  %s", styled{red, "- " + c.Path.String() + ": " + clip(before, 0)})
	default:
		// Long values are shown from just before they differ.
		same := 0
		for same < min(len(before), len(after)) && before[same] == after[same] {
			same++
		}
		from := 0
		if max(len(before), len(after)) > maxValue {
			from = max(0, same-maxValue/4)
		}
		p.linef("  ~ %s: %s → %s", c.Path, styled{red, clip(before, from)}, styled{green, clip(after, from)})
	}
}

func show(value any) []rune {
	if hidden, ok := value.(redact.Hidden); ok && hidden.String() == safe.Placeholder {
		return []rune(safe.Placeholder)
	}
	data, _ := safe.JSON(value, "", "") // it was decoded from JSON
	return []rune(string(data))
}

func clip(text []rune, from int) string {
	clipped := string(text[from:min(len(text), from+maxValue)])
	if from > 0 {
		clipped = "…" + clipped
	}
	if len(text) > from+maxValue {
		clipped += "…"
	}
	return clipped
}

func (p *historyPrinter) owners(fields []history.Field) error {
	if p.asJSON {
		for _, f := range fields {
			line := historyOwnersJSON{Field: f.Path}
			for _, owner := range f.Owners {
				line.Owners = append(line.Owners, authorJSON(owner))
			}
			if err := jsonLine(p.screen, line); err != nil {
				return err
			}
		}
		return nil
	}
	if len(fields) == 0 {
		p.linef("No field has an owner: the object has no managedFields.")
		return p.Flush()
	}
	width := len("MANAGER")
	for _, f := range fields {
		for _, owner := range f.Owners {
			width = max(width, utf8.RuneCountInString(owner.Manager+via(owner.Subresource)))
		}
	}
	p.linef("%s", styled{bold, fmt.Sprintf("%-*s  %-9s  %-20s  %s", width, "MANAGER", "OPERATION", "LAST WRITE", "FIELD")})
	for _, f := range fields {
		shared := strings.Repeat(" (shared)", min(1, len(f.Owners)-1))
		for _, owner := range f.Owners {
			p.linef("%s  %-9s  %s  %s%s", styled{cyan, fmt.Sprintf("%-*s", width, owner.Manager+via(owner.Subresource))},
				owner.Operation, timestamp(owner.Time), f.Path, styled{yellow, shared})
		}
	}
	return p.Flush()
}
