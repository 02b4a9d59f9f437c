package fault

import (
	"slices"

	"github.com/truce-k8s/truce/internal/wire"
)

// Forever is the [Rule.Times] of a rule that lasts until it is removed.
const Forever = -1

// A Rule applies an effect to some requests.
type Rule struct {
	// Match selects requests; nil selects all. It must not call the injector.
	Match func(wire.Target) bool
	// Nth is the first selected request to be affected, counted from 1 since
	// the rule was added. Zero means 1.
	Nth int
	// Times is how many selected requests in a row are affected. Zero means 1.
	Times  int
	Effect Effect
}

// Armed is a rule that has been added.
type Armed struct {
	in   *Injector
	rule Rule
	// seen and fired are guarded by in.mu.
	seen, fired int
}

// Add arms a rule. Of several that affect one request, the oldest is nearest
// to the client.
func (in *Injector) Add(rule Rule) *Armed {
	if rule.Times == 0 {
		rule.Times = 1
	}
	armed := &Armed{in: in, rule: rule}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.rules = append(in.rules, armed)
	return armed
}

// Fired returns how many requests the rule has affected.
func (a *Armed) Fired() int {
	a.in.mu.Lock()
	defer a.in.mu.Unlock()
	return a.fired
}

// Remove spares all later requests.
func (a *Armed) Remove() {
	a.in.mu.Lock()
	defer a.in.mu.Unlock()
	a.in.rules = slices.DeleteFunc(a.in.rules, func(other *Armed) bool { return other == a })
}

// admit logs a request and returns the effects that are due on it.
func (in *Injector) admit(target wire.Target) (*Request, []Effect) {
	in.mu.Lock()
	defer in.mu.Unlock()
	entry := in.log.add(target)
	var effects []Effect
	for _, a := range in.rules {
		if a.rule.Match != nil && !a.rule.Match(target) {
			continue
		}
		if a.seen++; a.seen < a.rule.Nth {
			continue
		}
		a.fired++
		effects = append(effects, a.rule.Effect)
	}
	in.rules = slices.DeleteFunc(in.rules, func(a *Armed) bool { return a.fired == a.rule.Times })
	return entry, effects
}
