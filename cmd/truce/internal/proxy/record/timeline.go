package record

import (
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/safe"
)

// A timeline is in the order of versions. A conflict follows the version it met.
type timeline struct {
	moments                      []moment
	conflicts, losses, prevented int
}

// A moment is a write or, if it has a Label, a conflict or a loss. Its text is fit to show.
type moment struct {
	Time                 time.Time
	Version, Writer      string
	Own, First, Deletion bool
	// Text, if set, says all that is known of it.
	Text string

	Label, Request, Base, Winner, Detail string
	// Mark is the word on its mark. Harmless means that both writers' changes were stored.
	Mark           string
	Loss, Harmless bool
	// Times counts the equal conflicts in a row that it stands for.
	Times int

	Rows []Row
	// Omitted counts the changes that Rows lacks.
	Omitted int
	bytes   int
}

// A Row is one change. A side is empty where the field was absent.
type Row struct{ Path, Before, After string }

// repeat counts m with the last moment if that is the same conflict, as a blind retry gives.
func (t *timeline) repeat(m moment) bool {
	if len(t.moments) == 0 {
		return false
	}
	last := &t.moments[len(t.moments)-1]
	if last.Label != m.Label || last.Request != m.Request || last.Detail != m.Detail || last.Base != m.Base || last.Version != m.Version {
		return false
	}
	last.Times++
	return true
}

// extend adds the steps that t lacks. It needs mu.
func (r *Recorder) extend(t *timeline, steps []proxy.Step) {
	for _, step := range steps {
		if !slices.ContainsFunc(t.moments, func(m moment) bool { return m.Label == "" && m.Version == step.Version && m.Deletion == step.Deletion }) {
			r.insert(t, moment{Time: step.Seen, Version: step.Version, Writer: clip(safe.Text(step.Writer)), Own: step.Own, First: step.First, Deletion: step.Deletion}, step.Changes)
		}
	}
}

// insert needs mu.
func (r *Recorder) insert(t *timeline, m moment, changes []merge.Change) {
	for _, c := range changes[:min(len(changes), maxChanges)] {
		shown := Row{Path: clip(safe.Text(c.Path.String()))}
		if c.Op != merge.Added {
			shown.Before = value(c.Before)
		}
		if c.Op != merge.Removed {
			shown.After = value(c.After)
		}
		size := len(shown.Path) + len(shown.Before) + len(shown.After)
		if r.bytes+size > maxBytes {
			r.cut = true
			break
		}
		m.Rows, m.bytes, r.bytes = append(m.Rows, shown), m.bytes+size, r.bytes+size
	}
	m.Omitted = len(changes) - len(m.Rows)

	if m.Version == "" && len(t.moments) > 0 {
		m.Version = t.moments[len(t.moments)-1].Version
	}
	at := len(t.moments)
	for at > 0 && t.moments[at-1].Version != m.Version && overlay.Reached(t.moments[at-1].Version, m.Version) {
		at--
	}
	t.moments = slices.Insert(t.moments, at, m)
	if len(t.moments) > maxMoments {
		r.bytes, r.cut = r.bytes-t.moments[0].bytes, true
		t.moments = slices.Delete(t.moments, 0, 1)
	}
}

func value(v any) string {
	text, err := safe.JSON(v, "", "")
	if err != nil {
		return "(cannot be shown)"
	}
	return clip(string(text))
}

func clip(text string) string { return clipTo(text, maxValue) }

func clipTo(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
