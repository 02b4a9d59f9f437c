package record

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/safe"
)

//go:embed page.html
var pageSource string

// The geometry of a timeline, in pixels. page.html's lane labels are as high.
const (
	laneHeight  = 48
	columnWidth = 64
	axisHeight  = 24
)

type page struct {
	Program           string
	Started, Ended    time.Time
	Summary           Summary
	Totals            []total
	Conflicts, Losses []group
	Objects           []chart
	Cut               bool
}

type chart struct {
	Name                         string
	Conflicts, Losses, Prevented int
	Width, Height                int
	Lanes                        []lane
	Marks                        []mark
}

type lane struct {
	Writer string
	Own    bool
	Y      int
}

type mark struct {
	moment
	ID   string
	X, Y int
	// Beaten is the write that won, and Join the curve to it.
	Beaten *mark
	Join   string
}

// WriteHTML writes a page that needs no other file, no network and no script.
// program names what was run; its arguments are left out, as they may be secret.
func (r *Recorder) WriteHTML(w io.Writer, program string) error {
	p := page{Program: program, Started: r.started.UTC(), Ended: time.Now().UTC(), Summary: r.Summary()}
	p.Objects, p.Cut = r.charts()
	p.Totals, p.Conflicts, p.Losses = r.tables()
	return writePage(w, "run", p)
}

func writePage[T any](w io.Writer, name string, content T) error {
	pages, err := template.New("").Funcs(template.FuncMap{"text": safe.Text}).Parse(pageSource)
	if err != nil {
		return err
	}
	return pages.ExecuteTemplate(w, name, content)
}

func (r *Recorder) charts() (charts []chart, cut bool) {
	if r.history == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// The page is drawn from copies, as the recording may go on.
	defer func(bytes int) { r.bytes = bytes }(r.bytes)
	all := maps.Clone(r.timelines)
	for key := range r.quiet {
		all[key] = &timeline{}
	}
	keys := slices.SortedFunc(maps.Keys(all), func(a, b proxy.Key) int {
		return cmp.Or(all[b].losses-all[a].losses, all[b].prevented-all[a].prevented, all[b].conflicts-all[a].conflicts, cmp.Compare(a.String(), b.String()))
	})
	for i, key := range keys {
		t := &timeline{slices.Clone(all[key].moments), all[key].conflicts, all[key].losses, all[key].prevented}
		// Later writes must not push the conflicts off the page.
		steps := r.history(key)
		for len(steps) > 0 && len(t.moments) < maxMoments {
			r.extend(t, steps[:1])
			steps = steps[1:]
		}
		if len(t.moments) > 0 {
			charts = append(charts, draw(i, key.String(), t))
		}
	}
	return charts, r.cut
}

func draw(index int, name string, t *timeline) chart {
	c := chart{Name: safe.Text(name), Conflicts: t.conflicts, Losses: t.losses, Prevented: t.prevented, Width: (len(t.moments) + 1) * columnWidth}
	for i, m := range t.moments {
		m.Writer = cmp.Or(m.Writer, "unknown writer")
		at := slices.IndexFunc(c.Lanes, func(l lane) bool { return l.Writer == m.Writer && l.Own == m.Own })
		if at < 0 {
			at = len(c.Lanes)
			c.Lanes = append(c.Lanes, lane{m.Writer, m.Own, at*laneHeight + laneHeight/2})
		}
		c.Marks = append(c.Marks, mark{moment: m, ID: fmt.Sprintf("o%d-%d", index, i), X: i*columnWidth + columnWidth*3/4, Y: c.Lanes[at].Y})
	}
	c.Height = len(c.Lanes)*laneHeight + axisHeight
	for i := range c.Marks {
		loser := &c.Marks[i]
		if at := slices.IndexFunc(c.Marks, func(m mark) bool { return m.Label == "" && m.Version == loser.Winner && loser.Winner != "" }); at >= 0 {
			winner := &c.Marks[at]
			// Bowed, so that it shows also where both are in one lane.
			loser.Beaten, loser.Join = winner, fmt.Sprintf("M%d %d Q%d %d %d %d",
				winner.X, winner.Y, (winner.X+loser.X)/2, (winner.Y+loser.Y)/2-laneHeight*2/3, loser.X, loser.Y)
		}
	}
	return c
}
