package proxy

import (
	"net/http"

	"github.com/truce-k8s/truce/internal/wire"
)

// noteReads is the outermost middleware: it sees what the program is given, before the program does.
func (g *Grant) noteReads(req *Request, next Handler) (*http.Response, error) {
	resp, err := next(req)
	if err != nil || resp.StatusCode/100 > 2 || req.Verb == "" || req.Verb.IsWrite() || !req.IsWhole() && req.Stream {
		return resp, err
	}
	g.writer.NoteRead(req.Key())
	contentType := resp.Header.Get("Content-Type")
	switch {
	case req.Stream:
		g.given.addResponse(req, wire.Body{}, nil)
	case req.Verb == wire.Watch:
		resp.Body = g.tap(req, contentType, resp.Body)
	default:
		data, _ := ReadBody(resp) // What is too long, or breaks off, is passed on all the same.
		body := wire.ParseBody(contentType, data)
		items := body.Items()
		g.given.addResponse(req, body, items)
		for _, object := range append(items, body) {
			g.proxy.versions.keep(req.Resource, object)
			g.proxy.learn(req.Resource, object)
		}
	}
	return resp, nil
}
