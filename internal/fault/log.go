package fault

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

// LogSize is how many requests the log holds.
const LogSize = 20_000

// A Request is an entry of the log. It has no headers and no bodies, so no
// credentials and no Secrets.
type Request struct {
	wire.Target
	// Time is when the request was sent or failed; before that, when it was made.
	Time time.Time
	// Done is set once the caller has its answer; for a watch, the start of it.
	Done bool
	// Code is the HTTP status that the caller got, or 0 if it got none.
	Code int
	// Faults names what was done to the request.
	Faults []string
}

// String gives one line, such as "update widgets/status w: 409".
func (r Request) String() string {
	line := strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Verb, path.Join(r.Resource.Resource, r.Subresource), safe.Text(r.Name)))
	switch {
	case !r.Done:
		line += ": in flight"
	case r.Code == 0:
		line += ": no answer"
	default:
		line += fmt.Sprintf(": %d", r.Code)
	}
	if len(r.Faults) > 0 {
		line += " (" + strings.Join(r.Faults, ", ") + ")"
	}
	return line
}

// A Log is what an injector has seen since it was last reset.
type Log struct {
	// Requests are the last [LogSize], in the order they were made.
	Requests []Request
	// Total and ByVerb also count those that Requests no longer holds.
	Total  int
	ByVerb map[wire.Verb]int
}

type requestLog struct {
	entries []*Request
	total   int
	byVerb  map[wire.Verb]int
}

func (l *requestLog) add(target wire.Target) *Request {
	if l.byVerb == nil {
		l.byVerb = map[wire.Verb]int{}
	}
	l.total++
	l.byVerb[target.Verb]++
	if len(l.entries) == LogSize {
		l.entries = l.entries[1:]
	}
	entry := &Request{Target: target, Time: time.Now()}
	l.entries = append(l.entries, entry)
	return entry
}

func (in *Injector) markSent(entry *Request) {
	in.mu.Lock()
	defer in.mu.Unlock()
	entry.Time = time.Now()
}

func (in *Injector) markFault(entry *Request, name string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	entry.Time, entry.Faults = time.Now(), append(entry.Faults, name)
}

func (in *Injector) finish(entry *Request, resp *http.Response) {
	in.mu.Lock()
	defer in.mu.Unlock()
	entry.Done = true
	if resp != nil {
		entry.Code = resp.StatusCode
	}
}

// Log returns a snapshot of the log.
func (in *Injector) Log() Log {
	in.mu.Lock()
	defer in.mu.Unlock()
	log := Log{Requests: make([]Request, len(in.log.entries)), Total: in.log.total, ByVerb: maps.Clone(in.log.byVerb)}
	for i, entry := range in.log.entries {
		log.Requests[i] = *entry
	}
	return log
}

// ResetLog empties the log and zeroes its counts.
func (in *Injector) ResetLog() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.log = requestLog{}
}
