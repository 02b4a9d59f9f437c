package proxy

import (
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/wire"
)

// An answer is a response to a write, with its body read.
type answer struct {
	resp *http.Response
	body wire.Body
}

func (a answer) succeeded() bool { return a.resp.StatusCode/100 == 2 }

// write is the innermost handler. All but writes pass straight through it.
func (g *Grant) write(req *Request) (*http.Response, error) {
	if req.Stream || !req.Verb.IsWrite() {
		return g.proxy.upstream.send(req)
	}
	h := g.beginHold(req)
	defer h.end()

	inherited, err := g.honourLock(req)
	if err != nil {
		return nil, err
	}
	got, err := g.attempt(req, inherited)
	if err == nil && got.resp.StatusCode == http.StatusConflict {
		got, err = g.resolve(req, got, inherited)
	}
	if err != nil || !got.succeeded() || req.DryRun {
		return got.resp, err
	}

	opts := g.proxy.opts
	done := Write{Key: req.keyOf(got.body), Hold: NotHeld}
	if start := time.Now(); opts.Hold > 0 {
		done.Hold = h.wait(req.HTTP.Context(), got.body, opts.Hold)
		done.Held = time.Since(start)
	}
	if opts.OnWrite != nil {
		opts.OnWrite(done)
	}
	return got.resp, nil
}

// attempt sends a write once and records what it did. hidden is what its author
// has not seen, or nil.
func (g *Grant) attempt(req *Request, hidden *unseen) (answer, error) {
	defer g.own.begin(req.key())()
	got, err := g.exchange(req)
	switch {
	case req.DryRun, req.Subresource == "token":
	case err == nil && got.succeeded():
		key := req.keyOf(got.body)
		// What is not stored, such as a TokenReview, has no version. After a
		// delete, nothing is merged by the rules on UIDs and deletion.
		if got.body.Version != "" || req.Name != "" && req.Verb != wire.Delete {
			g.own.record(key, got.body.Version)
		}
		g.locks.wrote(key, got.body.Version, hidden)
		if req.isWhole() && req.Verb != wire.Delete {
			g.proxy.versions.add(req.Resource, got.body, wire.FieldManager(req.HTTP))
		}
	case req.Name != "" && mayHaveCommitted(got, err):
		g.own.record(req.key(), "")
	}
	return got, err
}

func (g *Grant) exchange(req *Request) (answer, error) {
	resp, err := g.proxy.upstream.send(req)
	if err != nil {
		return answer{}, err
	}
	data, err := ReadBody(resp)
	if err != nil && !errors.Is(err, errLongResponse) {
		_ = resp.Body.Close()
		return answer{}, err
	}
	return answer{resp, wire.ParseBody(resp.Header.Get("Content-Type"), data)}, nil
}

func mayHaveCommitted(got answer, err error) bool {
	if err == nil {
		status, _ := got.body.Status()
		err = &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(got.resp.StatusCode), Message: status.Message}} //nolint:gosec // Three digits.
	}
	return wire.MayHaveCommitted(err)
}

// keyOf returns the key of the object that a write was answered with. The URL
// of a create has no name.
func (r *Request) keyOf(answer wire.Body) Key {
	key := r.key()
	if r.Verb == wire.Create && r.Subresource == "" {
		key.Name = answer.Name
	}
	return key
}
