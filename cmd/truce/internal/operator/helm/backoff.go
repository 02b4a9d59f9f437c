package helm

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	firstRetry = 500 * time.Millisecond
	// hookRetry leaves time to see a hook's failure, and spares the cluster a burst of Jobs.
	hookRetry = 5 * time.Second
	lastRetry = 5 * time.Minute
)

// backoff spaces out the attempts at something that fails. The queue's own would
// not do: every event, even of our status write, would bring another attempt.
type backoff struct {
	// err is the last attempt's, with secrets hidden. It is nil after a success.
	err error
	// key is all that the attempt depended on. With another, there is no reason to wait.
	key   string
	delay time.Duration
	until time.Time
	// final means that only another key ends the wait.
	final bool
	// blocker, if not nil, is the object whose deletion ends the wait.
	blocker *target
}

func (b *backoff) holds(key string) bool {
	return b.err != nil && b.key == key && (b.final || time.Now().Before(b.until))
}

func (b *backoff) fail(key string, err error, least time.Duration) {
	if b.key != key {
		b.delay = 0
	}
	b.delay = min(max(2*b.delay, least), lastRetry)
	b.err, b.key, b.until = err, key, time.Now().Add(wait.Jitter(b.delay, 0.1))
}
