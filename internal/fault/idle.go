package fault

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// activity is what tells whether the client has more to do.
type activity struct {
	inFlight int
	// until is when the client last acted, or is next bound to.
	until time.Time
	// broken are the watches that were cut or expired and have no successor yet.
	broken []*stream
}

func (a *activity) lastUntil(t time.Time) {
	if t.After(a.until) {
		a.until = t
	}
}

func (a *activity) reopened(resource schema.GroupVersionResource) {
	a.broken = slices.DeleteFunc(a.broken, func(s *stream) bool { return s.ctx.Err() != nil })
	if i := slices.IndexFunc(a.broken, func(s *stream) bool { return s.resource == resource }); i >= 0 {
		a.broken = slices.Delete(a.broken, i, i+1)
	}
}

// Idle returns for how long the client has made no request and been given no
// event. It is zero while a request is in flight or about to be retried by
// client-go, an event that is not held is on its way, or a broken watch has
// yet to be opened again. It is at most limit.
func (in *Injector) Idle(limit time.Duration) time.Duration {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.activity.inFlight > 0 || slices.ContainsFunc(in.activity.broken, func(s *stream) bool { return s.ctx.Err() == nil }) {
		return 0
	}
	for _, s := range in.streams {
		flowing := s.credit > 0 || !in.lagOf(s.resource).held
		if s.listing || flowing && slices.ContainsFunc(s.queue, func(e event) bool { return e.change }) {
			return 0
		}
	}
	return min(limit, max(0, time.Since(in.activity.until)))
}

func (in *Injector) begin() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.activity.inFlight++
}

func (in *Injector) end(pause time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.activity.inFlight--
	in.activity.lastUntil(time.Now().Add(pause))
}

// retryPause is how long client-go sleeps before it sends req again by itself.
func retryPause(req *http.Request, resp *http.Response) time.Duration {
	if resp != nil {
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return time.Duration(seconds) * time.Second
	}
	if req.Method == http.MethodGet && req.Context().Err() == nil {
		return time.Second
	}
	return 0
}
