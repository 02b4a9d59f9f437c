package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// A Fault is a sort of disturbance.
type Fault string

// The faults. None is that of a finding that the reference runs show.
const (
	None         Fault = "none"
	Lag          Fault = "lag"
	Crash        Fault = "crash"
	LostResponse Fault = "lost-response"
	StaleRead    Fault = "stale-read"
	Rival        Fault = "rival"
	EarlyStep    Fault = "early-step"
	Recreate     Fault = "recreate"
)

// Faults are in the order in which they are tried.
var Faults = []Fault{Lag, Crash, LostResponse, StaleRead, Rival, EarlyStep, Recreate}

// The variants of a fault. Those of [Rival] are its items.
const (
	// whileDown kills the command before the early step, and starts it after.
	whileDown = "down"
	// unseen kills it a step sooner, so that both steps come while it is down.
	unseen = "unseen"
	// calm marks an extra reference run. It makes the same changes to the cluster as its fault, but lets the command
	// finish with each before the next.
	calm = "calm"
)

// A site identifies a write in a way that is the same from run to run.
type site struct {
	verb wire.Verb
	// resource includes the subresource, and name the namespace. The name's random parts are masked.
	resource, name string
}

// A plan is one fault at one place. The place is the nth stored write at a site within a step.
// If nth is zero it is the step's start or end, and the site may name a resource or an object alone.
type plan struct {
	fault   Fault
	variant string
	step    int
	site
	nth int
}

// String gives the value of --replay.
func (p plan) String() string {
	if p.fault == None {
		return string(None)
	}
	name := strings.TrimSuffix(string(p.fault)+"+"+p.variant, "+")
	nth := strings.TrimPrefix(strconv.Itoa(p.nth), "0")
	return strings.TrimRight(strings.Join([]string{name, strconv.Itoa(p.step), p.resource, string(p.verb), nth, p.name}, ","), ",")
}

func parsePlan(text string, s *scenario) (plan, error) {
	parts := append(strings.SplitN(text, ",", 6), make([]string, 5)...)
	name, variant, _ := strings.Cut(parts[0], "+")
	p := plan{fault: Fault(name), variant: variant, site: site{wire.Verb(parts[3]), parts[2], parts[5]}}
	p.step, _ = strconv.Atoi(parts[1]) // Text that is no number does not print as it was given.
	p.nth, _ = strconv.Atoi(parts[4])
	variants := map[Fault][]string{
		Lag: {""}, Crash: {""}, LostResponse: {""}, StaleRead: {""}, Recreate: {""}, EarlyStep: {"", whileDown, unseen},
		Rival: {string(fault.Finalizer), string(fault.Condition), string(fault.Label)},
	}
	last := s.deletion()
	if p.fault == EarlyStep || p.fault == Recreate {
		last--
	}
	switch {
	case text == string(None):
	case p.String() != text || p.nth < 0 || p.nth == 0 && (p.fault == LostResponse || p.fault == EarlyStep && variant == "") || !slices.Contains(variants[p.fault], variant):
		return p, fmt.Errorf("--replay %q is not a plan: copy it from a finding", text)
	case p.step < 1 || p.step > last:
		return p, fmt.Errorf("--replay %q is about step %d: pass the same -f as in the check that found it", text, p.step)
	}
	return p, nil
}

// calmTwin returns a second undisturbed run to compare a plan with, if the fault changes the right outcome. After an
// early step, the command may never have seen the step before it. After a recreation, every child has been created and
// deleted once more.
func (p plan) calmTwin() (plan, bool) {
	twin := plan{fault: p.fault, variant: calm, step: p.step}
	if p.fault == Recreate {
		twin.resource, _, _ = strings.Cut(p.resource, "/")
		twin.name = p.name
	}
	return twin, p.variant != calm && (p.fault == Recreate || p.fault == EarlyStep && (p.nth > 0 || p.variant == unseen))
}

// describe says what happens, for the user.
func (p plan) describe(s *scenario) string {
	write := fmt.Sprintf("%s of %s %s", p.verb, p.resource, p.name)
	if p.nth > 1 {
		write += fmt.Sprintf(" (number %d)", p.nth)
	}
	watched, _, _ := strings.Cut(p.resource, "/")
	atWrite, otherwise := "", ""
	switch p.fault {
	case None:
		return "None is needed."
	case Lag:
		otherwise = fmt.Sprintf("every watch event is %v late", lag)
	case Crash:
		atWrite, otherwise = "the command is killed once its "+write+" is stored, and is started again", "the command is killed once it has finished, and is started again"
	case LostResponse:
		atWrite = "the command's " + write + " is stored, but it gets an error"
	case StaleRead:
		otherwise = "the watch events of " + watched + " are held back until the command is quiet"
		atWrite = "from its " + write + " on, " + otherwise
	case Rival:
		atWrite, otherwise = "another writer adds its own "+p.variant+" just before the command's "+write, "another writer has its own finalizer on "+watched+" "+p.name
	case EarlyStep:
		next := s.describe(p.step + 1)
		atWrite, otherwise = next+" comes right after the command's "+write, next+" comes while the command is down"
		switch p.variant {
		case whileDown:
			atWrite = "the command is killed once its " + write + " is stored, and " + next + " comes while it is down"
		case unseen:
			otherwise = "the command is down, and is started only after " + next
		}
	case Recreate:
		otherwise = watched + " " + p.name + " is deleted and created again, and the command's watch of it lags"
		atWrite = "just before the command's " + write + ", the object is deleted and created again, and the command's watch of it lags"
	}
	if p.nth == 0 {
		atWrite = otherwise
	}
	return "In " + s.describe(p.step) + ", " + atWrite + "."
}

func (v vocabulary) siteOf(w *write) site {
	return site{w.Verb, path.Join(w.Resource.GroupResource().String(), w.Subresource), qualify(v.mask(w.Namespace, ""), v.mask(w.Name, w.generateName))}
}

func (v vocabulary) siteOfObject(k key) site {
	return site{resource: k.resource.String(), name: qualify(v.mask(k.namespace, ""), v.mask(k.name, ""))}
}

// A place is a stored write that most reference runs made.
type place struct {
	plan
	write *write
}

func (r *reference) places() (places []place) {
	votes := map[plan]int{}
	for _, run := range r.runs {
		counts := map[plan]int{}
		for _, w := range run.writes {
			if at := (plan{step: w.step, site: r.names.siteOf(w)}); w.stored && w.actor == theCommand && w.step > 0 {
				counts[at]++
				at.nth = counts[at]
				if votes[at]++; votes[at] == 1 {
					places = append(places, place{at, w})
				}
			}
		}
	}
	return slices.DeleteFunc(places, func(p place) bool { return 2*votes[p.plan] < len(r.runs) })
}

// A rankedPlan with a lower rank is likelier to find something new.
type rankedPlan struct {
	plan
	rank int
}

// plans returns every plan worth a run, the most telling first. own has the objects of each step.
func (r *reference) plans(own [][]key) []plan {
	var all []rankedPlan
	repeats := map[plan]int{}
	// Each repeat of a fault at one verb and resource ranks lower, so that a short budget still tries every sort of
	// write once.
	add := func(rank int, f Fault, variant string, at plan) {
		at.fault, at.variant = f, variant
		sort := plan{fault: f, variant: variant, site: site{verb: at.verb, resource: at.resource}}
		if at.step == len(own)-1 {
			sort.step = at.step
		}
		all = append(all, rankedPlan{at, rank + 2*repeats[sort]})
		repeats[sort]++
	}
	deletion, watched := len(own)-1, r.runs[0].watched
	for step := 1; step <= deletion; step++ {
		all = append(all, rankedPlan{plan{fault: Lag, step: step}, -1})
		if step < deletion {
			add(0, EarlyStep, whileDown, plan{step: step})
		}
		if step < deletion && isOverwritten(own, step) {
			add(0, EarlyStep, unseen, plan{step: step})
		}
		for _, k := range own[step] {
			at := plan{step: step, site: r.names.siteOfObject(k)}
			switch {
			case !watched[k.resource]:
			case step == deletion:
				add(0, Rival, string(fault.Finalizer), at)
			default:
				add(0, Recreate, "", at)
			}
		}
		for _, name := range r.changedByOthers(step) {
			add(1, StaleRead, "", plan{step: step, site: site{resource: name}})
		}
	}
	for _, p := range r.places() {
		w := p.write
		add(0, Crash, "", p.plan)
		add(0, LostResponse, "", p.plan)
		if watched[w.Resource.GroupResource()] {
			add(0, StaleRead, "", p.plan)
		}
		if p.step < deletion {
			add(0, EarlyStep, "", p.plan)
			add(1, EarlyStep, whileDown, p.plan)
		}
		if !w.edits() {
			continue
		}
		for rank, item := range w.rivalItems() {
			add(rank, Rival, string(item), p.plan)
		}
		if p.step < deletion && len(w.before.GetFinalizers()) == 0 && watched[w.key().resource] && slices.Contains(own[deletion], w.key()) {
			add(1, Recreate, "", p.plan)
		}
	}
	return interleave(all)
}

// isOverwritten reports whether the next step changes or deletes an object of this one. If not, the two can come
// at once with no state going unseen, and whatever the command then does is taken to be meant.
func isOverwritten(own [][]key, step int) bool {
	return slices.ContainsFunc(own[step], func(k key) bool { return slices.Contains(own[step+1], k) })
}

// interleave sorts by rank, and within a rank lets the faults take turns, so that a budget cuts none out.
func interleave(all []rankedPlan) []plan {
	turn, taken := map[plan]int{}, map[rankedPlan]int{}
	for _, p := range all {
		queue := rankedPlan{plan{fault: p.fault}, p.rank}
		turn[p.plan] = taken[queue]
		taken[queue]++
	}
	slices.SortStableFunc(all, func(a, b rankedPlan) int {
		return cmp.Or(a.rank-b.rank, turn[a.plan]-turn[b.plan], slices.Index(Faults, a.fault)-slices.Index(Faults, b.fault))
	})
	plans := make([]plan, len(all))
	for i, p := range all {
		plans[i] = p.plan
	}
	return plans
}

// changedByOthers returns the resources that the command watches, and that someone else writes to in a step.
func (r *reference) changedByOthers(step int) (names []string) {
	run := r.runs[0]
	for _, c := range run.changesIn(step) {
		if w := run.writeOf(c); run.watched[c.resource] && (w == nil || w.actor != theCommand) {
			names = append(names, c.resource.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
