package proxy

import (
	"net/http"
	"time"

	"github.com/truce-k8s/truce/internal/wire"
)

// write is the innermost handler. All but writes pass straight through it.
func (g *Grant) write(req *Request) (*http.Response, error) {
	if req.Stream || !req.Verb.IsWrite() {
		return g.proxy.upstream.send(req)
	}
	h := g.beginHold(req)
	defer h.end()

	p, sent := g.proxy, time.Now()
	p.learn(req.Resource, req.Sent())
	var base wire.Body
	if g.given != nil {
		g.watches.noteWrite(req)
		base = g.guard(req)
	}
	if req.Mergeable || req.IsUpdate() {
		asUpdate(req)
	}
	req.Conflict = nil // Middleware may send a request again.
	resp, answer, err := g.writer.Write(req)
	if req.Conflict != nil {
		p.reportConflict(req, resp, answer)
	}
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		if wire.MayHaveCommitted(req.Outcome.Err) {
			g.given.setDoubt(req.Key(), true)
		}
		return resp, err
	}
	if g.given.addResponse(req, answer, answer.Items()); req.DryRun {
		return resp, nil
	}
	p.learn(req.Resource, answer)
	if p.noteDeletes(req, sent, answer); req.Patch != nil {
		p.reportLosses(req, sent, base, answer)
	}
	opts := p.opts
	done := Write{Key: req.KeyOf(answer), Hold: NotHeld}
	if start := time.Now(); opts.Hold > 0 {
		done.Hold = h.wait(req.HTTP.Context(), answer, opts.Hold)
		done.Held = time.Since(start)
	}
	if opts.OnWrite != nil {
		opts.OnWrite(done)
	}
	return resp, nil
}
