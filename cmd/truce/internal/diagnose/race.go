package diagnose

import (
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/merge"
)

const (
	// retryWindow is how soon after a conflict a write can be taken for its retry.
	retryWindow = 5 * time.Second
	// maxStaleness is the age past which a write is too old to be the winner, and
	// points to a wrong clock or cluster instead. A slow reconcile takes minutes.
	maxStaleness = 30 * time.Minute
)

// race finds the write that beat a stale one. History has no failed writes, so
// the program's next write stands in for it, and no finding is certain.
func (s suspect) race(p *past, at logscan.Stamp) Finding {
	current := p.current(at)
	writes := p.around(current)
	// An object's first version cannot have overtaken a read of it.
	current = slices.DeleteFunc(current, func(i int) bool {
		step := p.Steps[i]
		isFirst := step.Event == history.Created && (i == 0 || p.Steps[i-1].Event != history.Deleted)
		return isFirst || step.Event == history.Deleted || !at.Time.IsZero() && !step.Time.IsZero() && at.Time.Sub(step.Time) > maxStaleness
	})
	if len(current) == 0 {
		f := p.outOfReach(at)
		f.Writes = writes
		return f
	}

	self, assumption := s.namedIn(p)
	if self == "" {
		self, assumption = p.nextWriter(current, at), "it wrote next"
	}
	// A program retries after a conflict. So a write that is followed by one of the program's is the likelier winner.
	var followed, alone []Finding
	for _, i := range current {
		if slices.Contains(current, i+1) && p.isSuperseded(i, self) {
			continue
		}
		if retry := p.retryAfter(i, self, at); retry >= 0 {
			followed = append(followed, s.against(p, i, retry, self))
		} else {
			alone = append(alone, s.against(p, i, -1, self))
		}
	}
	if len(followed) == 0 {
		followed = alone
	}
	f := agreed(followed).assuming(self, assumption)
	f.Writes = writes
	if f.Cause == Undecided && len(followed) > 1 {
		f = f.and("An audit log would tell.")
	}
	if at.Time.IsZero() {
		f = f.and("The message has no time, so all the history that is left was considered.")
	}
	return f
}

func (p *past) outOfReach(at logscan.Stamp) Finding {
	f := undecided("History has no write that could have won at that time. The log may be from another cluster, or one of the clocks wrong.")
	switch p.End {
	case history.Unsupported:
		f = undecided("The server keeps no earlier versions of this resource.")
	case history.Limit:
		f = undecided("The object has been written more than %d times since, which is as far as history is read.", maxSteps)
	case history.Compacted:
		f = undecided("The server no longer holds the versions from that time: it compacts them after 5 to 10 minutes.")
	}
	// Each manager's last write outlives compaction.
	if p.Current != nil {
		for _, entry := range p.Current.GetManagedFields() {
			if entry.Time != nil && entry.Time.Sub(at.Time).Abs() <= retryWindow {
				f = f.and("%q last wrote at about that time, %s.", entry.Manager, clock(entry.Time.Time))
			}
		}
	}
	if at.Zoneless {
		f = f.and("The log names no time zone, and was read as UTC.")
	}
	return f
}

// namedIn returns the program's field manager, and why it is only assumed if it is.
func (s suspect) namedIn(p *past) (manager, assumption string) {
	if s.manager != "" {
		return s.manager, ""
	}
	for _, step := range p.Steps {
		switch m := step.Manager; {
		case m == "":
		case m == s.self.Name:
			return m, "the controller has that name"
		case m == s.source || strings.HasPrefix(s.source, m+"-"):
			manager, assumption = m, "the log's source has that name"
		case m == "manager" && s.self.Kind != "" && manager == "":
			manager, assumption = m, "that is kubebuilder's default"
		}
	}
	return manager, assumption
}

// assuming adds to the evidence that the program's field manager was inferred, and from what.
func (f Finding) assuming(manager, assumption string) Finding {
	if manager == "" || assumption == "" {
		return f
	}
	return f.and("The program's field manager is taken to be %q, as %s; --field-manager settles it.", manager, assumption)
}

// isTool is true of the managers that people run by hand, which log no retries.
func isTool(manager string) bool {
	return strings.HasPrefix(manager, "kubectl") || manager == "helm" || manager == "k9s" || manager == "Terraform"
}

// nextWriter returns who made the write that follows the candidates for winner.
func (p *past) nextWriter(current []int, at logscan.Stamp) string {
	last := current[len(current)-1]
	for _, i := range []int{last + 1, last} {
		if i < len(p.Steps) && i > current[0] && p.couldBeRetry(i, at) && !isTool(p.Steps[i].Manager) {
			return p.Steps[i].Manager
		}
	}
	return ""
}

func (p *past) couldBeRetry(i int, at logscan.Stamp) bool {
	step := p.Steps[i]
	return step.Event == history.Changed && step.Manager != "" && (at.Time.IsZero() || step.Time.Sub(at.Time) <= retryWindow)
}

// isSuperseded reports whether another's write came well after step i, and so
// nearer to the retry.
func (p *past) isSuperseded(i int, self string) bool {
	next := p.Steps[i+1]
	return next.Manager != self && !p.Steps[i].Time.IsZero() && next.Time.Sub(p.Steps[i].Time) > time.Second
}

// retryAfter returns self's first write after the winner, or -1. After a write
// of its own, another's in between would be the likelier winner.
func (p *past) retryAfter(winner int, self string, at logscan.Stamp) int {
	for i := winner + 1; i < len(p.Steps) && self != ""; i++ {
		if p.Steps[i].Manager == self && p.couldBeRetry(i, at) {
			return i
		}
		if p.Steps[winner].Manager == self || p.Steps[i].Event == history.Deleted {
			break
		}
	}
	return -1
}

// against explains the conflict on the supposition that step i won it.
func (s suspect) against(p *past, i, retry int, self string) Finding {
	step := p.Steps[i]
	winner := describe(step)
	var f Finding
	switch {
	case step.Event == history.Created:
		f = found(Recreated, Likely, "%s created it anew at %s.", winner.writer(), clock(step.Time))
	case step.Event == history.Deleting:
		f = found(Deleting, Likely, "The object's deletion began at %s.", clock(step.Time))
	case step.Manager == "":
		f = undecided("A writer that left no trace changed %s. It may have been the program itself.", orNothing(winner.Fields)).between(OwnCache, Sibling, OtherWriter)
	case step.Manager == self:
		f = s.withinProcess(&winner, p.kind)
	case slices.ContainsFunc(s.all, func(c logscan.Controller) bool { return c.Name == step.Manager }):
		f = found(Sibling, Likely, "%s, which is also a controller in the log, changed %s.", winner.writer(), orNothing(winner.Fields))
	case retry >= 0 && s.variant == logscan.Precondition:
		f = otherWriter(&winner, Likely).and(neverMerged)
	case retry >= 0:
		next := p.Steps[retry]
		retried := merge.Write{Part: partOf(next.Subresource), Base: next.Before, Ours: next.After, Unseen: step.Changes}
		f = judge(reviewOf(retried), winner.writer(), winner.Fields, "The program's next write, taken for its retry,", Likely)
	case step.Time.IsZero():
		return found(OtherWriter, Likely, "%s changed %s, but when is not recorded: it may have been later.", winner.writer(), orNothing(winner.Fields))
	case self != "" || isTool(step.Manager):
		f = otherWriter(&winner, Likely).and("History shows no retry, so what the failed write changed is unknown.")
	default:
		f = undecided("%s changed %s. Whether that is the program itself is unknown: name its field manager with --field-manager.",
			winner.writer(), orNothing(winner.Fields)).between(OwnCache, Sibling, OtherWriter)
	}
	// A write without a time may have come after the conflict.
	if f.Cause != Undecided || !step.Time.IsZero() {
		f.Winner = &winner
	}
	return f
}

func partOf(subresource string) merge.Part {
	if subresource == "status" {
		return merge.StatusOnly
	}
	return merge.WholeObject
}
