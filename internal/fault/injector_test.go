package fault

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/truce-k8s/truce/internal/wire"
)

// A cannedServer answers every request with 200 and this body.
type cannedServer struct{ body io.ReadCloser }

func (s cannedServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: s.body}, nil
}

func status(t *testing.T, in *Injector, method, path string) int {
	t.Helper()
	resp, err := in.Wrap(cannedServer{http.NoBody}).RoundTrip(httptest.NewRequestWithContext(t.Context(), method, path, nil))
	must(t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestRuleAffectsTimesRequestsFromTheNth(t *testing.T) {
	var in Injector
	armed := in.Add(Rule{Match: func(t wire.Target) bool { return t.Verb.IsWrite() }, Nth: 2, Times: 2, Effect: Fail(500)})
	var got []int
	for _, method := range []string{"PUT", "GET", "PUT", "GET", "DELETE", "PUT"} {
		got = append(got, status(t, &in, method, "/api/v1/nodes/n"))
	}
	if diff := cmp.Diff([]int{200, 200, 500, 200, 500, 200}, got); diff != "" || armed.Fired() != 2 {
		t.Errorf("fired %d times (-want +got):\n%s", armed.Fired(), diff)
	}
}

func TestLastingRuleSparesDiscoveryAndEndsOnRemove(t *testing.T) {
	var in Injector
	armed := in.Add(Rule{Times: Forever, Effect: Fail(503)})
	got := []int{status(t, &in, "GET", "/api/v1/nodes"), status(t, &in, "GET", "/apis"), status(t, &in, "GET", "/api/v1/nodes")}
	armed.Remove()
	got = append(got, status(t, &in, "GET", "/api/v1/nodes"))
	if diff := cmp.Diff([]int{503, 200, 503, 200}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestLogIsBoundedAndItsCountsAreNot(t *testing.T) {
	var in Injector
	for i := range LogSize + 5 {
		status(t, &in, "GET", fmt.Sprint("/api/v1/nodes/n", i))
	}
	log := in.Log()
	if len(log.Requests) != LogSize || log.Requests[0].String() != "get nodes n5: 200" || log.Total != LogSize+5 || log.ByVerb[wire.Get] != log.Total {
		t.Errorf("%d entries from %q; total %d, by verb %v", len(log.Requests), log.Requests[0], log.Total, log.ByVerb)
	}
}

// pipeWatch returns the server's and the client's end of a watch.
func pipeWatch(ctx context.Context, t *testing.T, in *Injector) (*io.PipeWriter, *bufio.Reader) {
	t.Helper()
	body, server := io.Pipe()
	resp, err := in.Wrap(cannedServer{body}).RoundTrip(httptest.NewRequestWithContext(ctx, "GET", "/apis/apps/v1/deployments?watch=true", nil))
	must(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return server, bufio.NewReader(resp.Body)
}

const added = `{"type":"ADDED","object":{}}` + "\n"

func TestDelayIsALatencyAndNotARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in Injector
		in.Lag("deployments.apps", time.Second)
		in.Lag("deployments.other", time.Hour)
		server, client := pipeWatch(t.Context(), t, &in)
		start := time.Now()
		fmt.Fprint(server, added, added)
		time.Sleep(300 * time.Millisecond)
		fmt.Fprint(server, added)
		must(t, server.Close())

		for _, want := range []time.Duration{time.Second, time.Second, 1300 * time.Millisecond} {
			if line, err := client.ReadString('\n'); line != added || time.Since(start) != want {
				t.Errorf("after %v: %q, error %v; want an event after %v", time.Since(start), line, err, want)
			}
		}
		if _, err := client.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want the server's end of the stream", err)
		}
	})
}

func TestHeldWatchEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in Injector
		in.Hold("")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		server, client := pipeWatch(ctx, t, &in)
		fmt.Fprint(server, added)
		if _, err := client.ReadByte(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want no event until the deadline", err)
		}
	})
}

func TestHeldEventsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in Injector
		in.Hold("")
		server, _ := pipeWatch(t.Context(), t, &in)
		large := `{"type":"ADDED","object":{"a":"` + strings.Repeat("a", maxQueued/4) + `"}}`
		go func() {
			for range 8 {
				fmt.Fprint(server, large)
			}
		}()
		synctest.Wait()
		if n := in.Pending(""); n != 4 {
			t.Errorf("%d events are queued, want the 4 that fill the queue", n)
		}
	})
}
