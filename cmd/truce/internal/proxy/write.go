package proxy

import (
	"net/http"
	"time"

	"github.com/truce-k8s/truce/internal/merge"
)

// write is the innermost handler. All but writes pass straight through it.
func (g *Grant) write(req *Request) (*http.Response, error) {
	if req.Stream || !req.Verb.IsWrite() {
		return g.proxy.upstream.send(req)
	}
	h := g.beginHold(req)
	defer h.end()

	var lists []merge.PatchedList
	if g.given != nil {
		lists = req.SharedLists()
	}
	if len(lists) > 0 {
		req.ReadVersion, req.ObserveLists = g.readVersion(req.Key(), lists), g.proxy.opts.Lists == ObserveLists
	}
	resp, answer, err := g.writer.Write(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices || req.DryRun {
		return resp, err
	}
	g.noteAnswer(req, lists, answer)
	opts := g.proxy.opts
	done := Write{Key: req.KeyOf(answer), Hold: NotHeld}
	if start := time.Now(); opts.Hold > 0 {
		done.Hold = h.wait(req.HTTP.Context(), answer, opts.Hold)
		done.Held = time.Since(start)
	}
	if done.Hold != NotHeld {
		g.given.addHold(done.Held)
	}
	if opts.OnWrite != nil {
		opts.OnWrite(done)
	}
	return resp, nil
}
