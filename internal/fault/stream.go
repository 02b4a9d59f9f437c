package fault

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/wire"
)

// maxQueued bounds the bytes that one watch keeps back. Beyond it the server
// sees a slow reader, as it would on a real network.
const maxQueued = 16 << 20

// A stream is the body of a watch. It reads ahead of the client so that a delay
// is a latency for each event and not a limit on their rate.
type stream struct {
	in       *Injector
	resource schema.GroupVersionResource
	// ctx is the client's. It ends a Read that is kept waiting.
	ctx      context.Context
	upstream io.Closer
	// gone is a 410 event in the stream's encoding.
	gone []byte
	// unread is the rest of the event being delivered. Only Read touches it.
	unread []byte

	// The rest is guarded by in.mu.
	queue  []event
	queued int
	// credit is how many changes may pass a hold.
	credit int
	// listing is set until the client has been given a watch-list's initial events.
	listing bool
	// end is what Read returns once the queue is empty. Nothing is queued after it is set.
	end error
	// aborted means that the end was not the server's, and so does not lag.
	aborted bool
}

func (in *Injector) watch(next http.RoundTripper, req *http.Request, target wire.Target) (*http.Response, error) {
	// Events cannot be told apart in a compressed body. Without this header
	// the transport decompresses by itself.
	req = req.Clone(req.Context())
	req.Header.Del("Accept-Encoding")
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	enc, err := encodingOf(resp.Header.Get("Content-Type"))
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	s := &stream{
		in: in, resource: target.Resource, ctx: req.Context(), upstream: resp.Body, gone: enc.gone,
		listing: req.URL.Query().Get("sendInitialEvents") == "true",
	}
	in.mu.Lock()
	in.streams = append(in.streams, s)
	in.activity.reopened(s.resource)
	in.notify()
	in.mu.Unlock()
	go s.fill(enc.events(resp.Body))
	resp.Body = s
	return resp, nil
}

func (s *stream) fill(next func() (event, error)) {
	defer s.upstream.Close()
	for {
		e, err := next()
		e.arrived = time.Now()
		if !s.enqueue(e, err) {
			return
		}
	}
}

func (s *stream) enqueue(e event, err error) (more bool) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	for s.queued > maxQueued && s.end == nil {
		changed := s.in.nextChange()
		s.in.mu.Unlock()
		<-changed
		s.in.mu.Lock()
	}
	switch {
	case s.end != nil:
	case err != nil:
		s.end = err
	default:
		s.queue = append(s.queue, e)
		s.queued += len(e.frame)
	}
	s.in.notify()
	return s.end == nil
}

// abort replaces all that is undelivered with last, then err. It needs in.mu.
func (s *stream) abort(last []byte, err error) {
	s.queue, s.queued, s.end, s.aborted = nil, len(last), err, true
	if last != nil {
		s.queue = []event{{frame: last}}
	}
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		s.in.mu.Lock()
		frame, due, err := s.take()
		changed := s.in.nextChange()
		s.in.mu.Unlock()
		if err != nil {
			return 0, err
		}
		if s.unread = frame; frame != nil {
			break
		}
		select {
		case <-changed:
		case <-due:
		case <-s.ctx.Done():
			return 0, s.ctx.Err()
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// take returns the next frame if it may be delivered, or else a timer if time
// alone will allow it. It needs in.mu.
func (s *stream) take() (frame []byte, due <-chan time.Time, err error) {
	if len(s.queue) == 0 {
		return nil, nil, s.end
	}
	e := s.queue[0]
	if !s.listing && !s.aborted {
		l := s.in.lagOf(s.resource)
		if l.held && s.credit == 0 {
			return nil, nil, nil
		}
		if wait := l.delay - time.Since(e.arrived); wait > 0 {
			return nil, time.After(wait), nil
		}
		if e.change && s.credit > 0 {
			s.credit--
		}
	}
	if e.change || e.endsList {
		s.in.activity.lastUntil(time.Now())
	}
	s.listing = s.listing && !e.endsList
	s.queue[0] = event{}
	s.queue, s.queued = s.queue[1:], s.queued-len(e.frame)
	s.in.notify()
	return e.frame, nil, nil
}

func (s *stream) Close() error {
	s.in.mu.Lock()
	s.abort(nil, http.ErrBodyReadAfterClose)
	s.in.streams = slices.DeleteFunc(s.in.streams, func(other *stream) bool { return other == s })
	s.in.notify()
	s.in.mu.Unlock()
	return s.upstream.Close()
}
