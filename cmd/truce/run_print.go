package main

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/record"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// runPrinter shares standard error with the command, so it writes whole lines,
// each under truce's name.
type runPrinter struct {
	quiet bool

	mu     sync.Mutex
	screen *screen
}

func (p *runPrinter) linef(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.screen.linef("truce: "+format, args...)
	_ = p.screen.Flush() // There is nowhere else to say so.
}

func (p *runPrinter) notef(format string, args ...any) {
	if !p.quiet {
		p.linef(format, args...)
	}
}

func (p *runPrinter) problem(err error) { p.linef("%s", err) }

func (p *runPrinter) conflict(c proxy.Conflict) {
	label := styled{red, strconv.Itoa(c.Code)}
	if c.Outcome == transport.Merged {
		label = styled{green, "conflict"}
	}
	p.notef("%s on %s of %s: %s", label, strings.TrimSpace(fmt.Sprint(c.Verb, " ", c.Subresource)), c.Key, c.Detail)
}

func (p *runPrinter) loss(l proxy.Loss) {
	label := map[proxy.LossOutcome]styled{
		proxy.Prevented: {green, "lost update prevented"}, proxy.Lost: {red, "lost update"}, proxy.Suspected: {yellow, "possible lost update"},
	}[l.Outcome]
	p.notef("%s on %s of %s: %s", label, strings.TrimSpace(fmt.Sprint(wire.Patch, " ", l.Subresource)), l.Key, record.DescribeLoss(l))
}

func (p *runPrinter) warnIfUnused(s record.Summary, after time.Duration) {
	if s.Requests == 0 {
		p.notef("%s: no request has come through the proxy in %s. A command that ignores KUBECONFIG needs --in-cluster. "+
			"kopf in a Pod needs --service-account-dir without it, and no token in the usual folder", styled{yellow, "warning"}, after)
	}
}

func (p *runPrinter) fault(t wire.Target, what string) {
	p.notef("%s on %s %s %s: %s", styled{yellow, "chaos"}, t.Verb, path.Join(t.Resource.Resource, t.Subresource), path.Join(t.Namespace, t.Name), what)
}

func (p *runPrinter) summary(s record.Summary) {
	if s.Requests == 0 {
		p.notef("no request came through the proxy; if the command uses the cluster, it does not read KUBECONFIG")
		return
	}
	counted := func(n int, noun string) string {
		if n != 1 {
			noun += "s"
		}
		return fmt.Sprint(n, " ", noun)
	}
	losses := ""
	met := s.Lost + s.Suspected + s.Prevented
	if met > 0 {
		losses = fmt.Sprintf(", %s (%d more possible, %d prevented)", counted(s.Lost, "lost update"), s.Suspected, s.Prevented)
	}
	p.notef("%s, %s (%d waited for a watch event, %d timed out), %s (%d merged)%s",
		counted(s.Requests, "request"), counted(s.Writes, "write"), s.Held, s.GaveUp, counted(s.Conflicts, "conflict"), s.Merged, losses)

	const maxRows = 10
	rows, rest := s.Tallies[:min(len(s.Tallies), maxRows)], s.Conflicts+met
	objects, labels := 0, 0
	for _, t := range rows {
		objects, labels = max(objects, len(t.Key.String())), max(labels, len(t.Label))
	}
	for _, t := range rows {
		rest -= t.Count
		line := fmt.Sprintf("%5d  %-*s  %-*s  %s", t.Count, objects, t.Key, labels, t.Label, strings.Join(t.Others, ", "))
		p.notef("%s", strings.TrimRight(line, " "))
	}
	if rest > 0 {
		p.notef("%5d  more", rest)
	}
	if slices.ContainsFunc(s.Tallies, func(t record.Tally) bool { return t.Label == string(merge.ObserveOnly) }) {
		p.notef("--merge would have stored the writes marked %s", merge.ObserveOnly)
	}
}
