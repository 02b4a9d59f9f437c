package proxy_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/trucetest"
)

func dial(t testing.TB, cfg *rest.Config, path, accept string) *websocket.Conn {
	t.Helper()
	ws, err := websocket.NewConfig("wss"+strings.TrimSuffix(strings.TrimPrefix(cfg.Host, "https"), "/")+path, "https://localhost")
	must(t, err)
	ws.TlsConfig, err = rest.TLSConfigFor(cfg)
	must(t, err)
	ws.Header.Set("Accept", accept)
	if cfg.BearerToken != "" {
		ws.Header.Set("Authorization", "Bearer "+cfg.BearerToken)
	}
	conn, err := ws.DialContext(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) dialWatch(path, accept string) *websocket.Conn {
	r.t.Helper()
	return dial(r.t, r.grant.Config(), path, accept)
}

func receive(t testing.TB, conn *websocket.Conn) (event metav1.WatchEvent) {
	t.Helper()
	must(t, websocket.JSON.Receive(conn, &event))
	return event
}

func TestAWebSocketWatchHasTheServersMessages(t *testing.T) {
	r := newRig(t)
	long := r.configMap("long")
	long.Data = map[string]string{"text": strings.Repeat("é\n", 50<<10)}
	r.Create(r.configMap("a"), long)
	type message struct {
		Frame byte
		Data  string
	}
	whole := websocket.Codec{Unmarshal: func(data []byte, frame byte, into any) error {
		*into.(*message) = message{frame, string(data)}
		return nil
	}}
	path := "/api/v1/namespaces/" + r.Namespace + "/configmaps?watch=true"
	for _, accept := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		direct, proxied := dial(t, r.Config, path, accept), r.dialWatch(path, accept)
		for range 2 {
			var want, got message
			must(t, errors.Join(whole.Receive(direct, &want), whole.Receive(proxied, &got)))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s (-server +proxy):\n%.2000s", accept, diff)
			}
		}
	}

	req := r.request(http.MethodGet, "/api/v1/nothings?watch=true", nil)
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", "websocket")
	if code, _, _ := do(t, r.httpClient(), req); code != http.StatusNotFound {
		t.Errorf("a watch that the server refuses gave %d", code)
	}
}

func TestAWebSocketWatchLagsHoldsAndGivesBases(t *testing.T) {
	r := newRig(t, proxy.MergeUpdates)
	conn := r.dialWatch("/apis/test.example/v1/namespaces/"+r.Namespace+"/widgets?watch=true", "")
	r.Create(set(r.blank(), "spec.color", "red"))
	w := r.blank()
	must(t, w.UnmarshalJSON(receive(t, conn).Object.Raw))
	events := r.Events("widgets")
	events.Hold()
	r.edit(label)

	r.ResetRequests()
	done := make(chan error, 1)
	go func() { done <- r.program.Update(t.Context(), set(w, "spec.color", "blue")) }()
	r.awaitPending("widgets", 2)
	if len(done) > 0 {
		t.Fatalf("answered before the event: %v", <-done)
	}
	events.Release()
	must(t, <-done)
	if got := r.lastWrite().Hold; got != proxy.Delivered {
		t.Errorf("the hold ended as %s", got)
	}
	r.wantStored(map[string]any{"spec.color": "blue", "metadata.labels.team": "payments"})
	r.AtMost(0, trucetest.Match{Verbs: trucetest.List}) // The base came from the watch.

	r.grant.Revoke()
	if _, err := io.Copy(io.Discard, conn); err != nil {
		t.Errorf("the watch ended with %v", err)
	}
}

func TestAClosedWebSocketHoldsNothing(t *testing.T) {
	r := newRig(t)
	conn := r.dialWatch("/api/v1/namespaces/"+r.Namespace+"/configmaps?watch=true", "")
	r.Events("configmaps").Hold()
	r.After(trucetest.Match{Verbs: trucetest.Create}, conn.Close)
	must(t, r.program.Create(t.Context(), r.configMap("m")))
	if w := r.lastWrite(); w.Hold == proxy.Delivered || w.Held >= time.Minute {
		t.Errorf("got %+v", w)
	}
}
