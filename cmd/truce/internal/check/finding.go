package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	maxDifferences = 8
	maxValue       = 160
	outputLines    = 8
)

// A Finding is one cause of harm, told by the plan that first showed it.
type Finding struct {
	Fault Fault `json:"fault"`
	Harm  Harm  `json:"harm"`
	// Object is the kind and name of what was harmed, with * for the name's random parts.
	Object string `json:"object"`
	// What is the fault and the write that it met, in a sentence.
	What string `json:"what"`
	// Differences has a sentence for each, the gravest first.
	Differences []string `json:"differences"`
	// Timeline has the events around the fault and the harm.
	Timeline []Event `json:"timeline"`
	// Output is the end of what a command that exited had printed.
	Output []string `json:"output,omitempty"`
	Cure   string   `json:"cure"`
	// Plans counts all that ended in this harm, and Faults has their faults.
	Plans  int     `json:"plans"`
	Faults []Fault `json:"faults"`
	// Plan is the value for --replay. Replay is left for the caller, to put the whole command in.
	Plan   string `json:"plan"`
	Replay string `json:"replay"`

	// Reference and Faulty are the same steps of an undisturbed run, and of this one.
	Reference []Event `json:"-"`
	Faulty    []Event `json:"-"`

	harms differences
	rank  int
}

func (c *checker) describe(p plan, o *outcome) *Finding {
	c.learnSecrets(o)
	first := o.harms[0]
	f := &Finding{
		Fault: p.fault, Harm: first.harm, Object: c.show(first.id.String()), What: c.show(p.describe(c.scenario)),
		Plans: 1, Faults: []Fault{p.fault}, Plan: p.String(), harms: o.harms, rank: rankOf(p, o),
	}
	for _, d := range o.harms {
		// An extra object was of course created once too often, so that is not listed as a second difference.
		if d.harm != CreatedTooMuch || !slices.ContainsFunc(o.harms, func(other difference) bool { return other.harm == TooMany && other.id == d.id && other.got == d.got }) {
			f.Differences = append(f.Differences, c.show(c.sentence(d)))
		}
	}
	if extra := len(f.Differences) - maxDifferences; extra > 1 {
		f.Differences = append(f.Differences[:maxDifferences], fmt.Sprintf("And %d more.", extra))
	}
	if o.step != p.step {
		f.What += " The harm shows in " + c.show(c.scenario.describe(o.step)) + "."
	}
	if o.mendedByRestart {
		f.Differences = append(f.Differences, fmt.Sprintf("That stayed so for %v, but a restart of the command mends it.", c.Patience))
	}
	if first.harm == Exits {
		f.Object, f.Output = "the command", c.lastLines(o.output)
	}
	from := cmp.Or(p.step, o.step)
	f.Faulty = c.events(o, from, o.step)
	if f.Timeline = shorten(f.Faulty, o.harms); c.ref != nil {
		f.Reference = c.events(c.ref.runs[0], from, o.step)
	}
	return f
}

func (c *checker) sentence(d difference) string {
	name := d.id.String()
	if len(d.names) == 1 {
		name = d.id.kind + " " + d.names[0]
	}
	want, got := c.value(d.want), c.value(d.got)
	switch d.harm {
	case Exits:
		return "The command exited: " + got + "."
	case NeverQuiet:
		return fmt.Sprintf("%s was written %s times, and the writes did not stop.", d.id, got)
	case ItemLost:
		return fmt.Sprintf("%s lost the other writer's %s, to the command's %s.", name, d.path, got)
	case Stuck:
		return fmt.Sprintf("%s is still terminating. Its finalizers: %s.", name, got)
	case TooMany, TooFew:
		names := ""
		if len(d.names) > 1 {
			names = " (" + clip(strings.Join(d.names, ", ")) + ")"
		}
		return fmt.Sprintf("%s: this run has %s%s, and the reference %s.", d.id, got, names, want)
	case CreatedTooMuch:
		return fmt.Sprintf("%s: created %s times, and %s in the reference.", d.id, got, want)
	case DeletedTooMuch:
		return fmt.Sprintf("%s: deleted %s times, and %s in the reference.", d.id, got, want)
	case Unstable:
		return fmt.Sprintf("%s: %s is %s in some runs, and %s in others.", name, cmp.Or(d.path, "their number"), want, got)
	default:
		return fmt.Sprintf("%s: %s is %s, and %s in the reference.", name, d.path, got, want)
	}
}

// value hides before it clips, as half of a secret would not be recognised.
func (c *checker) value(f field) string {
	switch {
	case f.value == "":
		return "absent"
	case f.secret:
		return safe.Placeholder
	}
	return clip(c.show(strings.ReplaceAll(f.value, valueSeparator, ", ")))
}

func (c *checker) show(text string) string { return safe.Text(c.secrets.Hide(text)) }

func clip(text string) string {
	if len(text) <= maxValue {
		return text
	}
	return strings.ToValidUTF8(text[:maxValue], "") + "…"
}

func (c *checker) learnSecrets(o *outcome) {
	if len(o.snapshots) == 0 {
		return
	}
	for _, change := range o.snapshots[len(o.snapshots)-1].history {
		c.secrets.Learn(change.object().Object)
		c.secrets.Allow(change.name, change.namespace, change.resource.String())
	}
}

// lastLines starts at a panic if there is one, since a stack trace says less than what it follows.
func (c *checker) lastLines(output string) (lines []string) {
	for line := range strings.Lines(c.secrets.Hide(output)) {
		lines = append(lines, safe.Text(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "  ")))
	}
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "panic: ") }); i >= 0 {
		return lines[i:min(len(lines), i+outputLines)]
	}
	return lines[max(0, len(lines)-outputLines):]
}

const twoLines = "Truce's two lines (truce.NewManager and truce.Reconciler)"

func cure(f *Finding) string {
	text := cureOf(f.Fault, f.harms[0])
	if slices.ContainsFunc(f.Faults, func(other Fault) bool { return cureOf(other, f.harms[0]) != text }) {
		text += " Then check again, as the other faults may have a cause of their own."
	}
	return text
}

func cureOf(cause Fault, d difference) string {
	duplicate := d.symptom().harm == TooMany
	switch {
	case cause == None && d.harm == Unstable && d.path == "":
		return cureOf(Lag, d)
	case cause == None && d.harm == Unstable:
		return "A change of logic: give the field one writer, and sort what comes from a map or a list. If any of the values will do, pass --ignore."
	case cause == None && d.harm == Stuck:
		return "A change of logic: take the finalizer away in every case. If it waits for something that the sandbox lacks, add that with --setup."
	case cause == None:
		return "A change of logic: write only what has changed, and keep times and counters out of the comparison. If the writes are meant, pass the field to --ignore."
	case d.harm == Exits:
		return "A change of logic: return the error and try again, and allow for an object that is half made."
	case d.harm == ItemLost && strings.HasSuffix(d.got.value, underLock):
		return "The write replaces what the command had been shown, or resends old content under a new version. Change only your own item, with truce.Mutate."
	case d.harm == ItemLost && d.path != string(fault.Label) && strings.HasPrefix(d.got.value, "patch"):
		return "The patch replaces the whole list from an old copy. " + twoLines + " keep the other's item, and so does truce run. Or use truce.Mutate."
	case d.harm == ItemLost:
		return "The write replaces the object whatever its version. Send the resourceVersion that was read, or use truce.Mutate."
	case cause == Rival:
		return "The command does not get over a conflict. Make the write with truce.Mutate, which tries again, or change the logic so that a reconcile can be repeated."
	case cause == Lag || cause == StaleRead:
		return "The command acts on a cache that is behind. " + twoLines + " make its reads show its own writes, and truce run does that for any language. " +
			"Where it acts on another's object, read that from the server first."
	case (cause == Crash || cause == LostResponse) && duplicate:
		return "No library mends a write whose outcome is lost. Change the logic: name the object after its owner, or look for it before creating it."
	case cause == Crash || cause == LostResponse:
		return "No library mends a reconcile that stops between two writes. Change the logic: decide each write from what exists, not from an earlier write, and return every error."
	case cause == EarlyStep:
		return "A change of logic is needed for a step that is never seen whole: work from the current spec and what exists, not from events or a phase, " +
			"and add a finalizer before making what no owner reference collects."
	default:
		return "A change of logic is needed for a new object with an old name: tell them apart by UID, in memory, in children and in writes."
	}
}

// An Event is one line of a timeline.
type Event struct {
	Time time.Time `json:"-"`
	// Milliseconds count from the start of the fault's step.
	Milliseconds int64  `json:"milliseconds"`
	Actor        string `json:"actor"`
	Text         string `json:"text"`
	// Code is the HTTP status of a write that was refused.
	Code int `json:"code,omitempty"`

	// Version is that of a stored write, and is empty for any other event.
	Version  string   `json:"-"`
	Deletion bool     `json:"-"`
	Changes  []Change `json:"-"`

	kind string
}

// IsFault reports whether the event tells what the fault did.
func (e Event) IsFault() bool { return e.Actor == string(theFault) }

// A Change is that of one field. A side is empty where the field was absent.
type Change struct{ Path, Before, After string }
