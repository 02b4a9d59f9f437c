package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// noteReads is the outermost middleware: it sees what the program is given.
func (g *Grant) noteReads(req *Request, next Handler) (*http.Response, error) {
	resp, err := next(req)
	if err != nil || resp.StatusCode != http.StatusOK || req.Stream || req.Verb == "" || req.Verb.IsWrite() {
		return resp, err
	}
	g.writer.NoteRead(req.Key())
	contentType := resp.Header.Get("Content-Type")
	switch {
	case req.Verb == wire.Watch:
		resp.Body = g.tap(req, contentType, resp.Body)
	case req.IsWhole():
		resp.Body = &copiedBody{ReadCloser: resp.Body, complete: func(data []byte) {
			objects := []wire.Body{wire.ParseBody(contentType, data)}
			if req.Verb == wire.List {
				objects = objects[0].Items()
			}
			for _, object := range objects {
				g.proxy.versions.Add(req.Resource, object)
				key := Key{Resource: req.Resource.GroupResource(), Namespace: object.Namespace, Name: object.Name}
				g.given.add(key, given{version: object.Version, at: time.Now(), seen: req.Verb == wire.Get})
			}
		}}
	}
	return resp, nil
}

// A copiedBody passes a response on as it comes, and hands a copy to complete at
// its end. One longer than transport.MaxResponse is only passed on.
type copiedBody struct {
	io.ReadCloser
	complete func([]byte)
	data     []byte
}

func (b *copiedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.complete == nil {
		return n, err
	}
	b.data = append(b.data, p[:n]...)
	if errors.Is(err, io.EOF) {
		b.complete(b.data)
	}
	if err != nil || len(b.data) > transport.MaxResponse {
		b.complete, b.data = nil, nil
	}
	return n, err
}
