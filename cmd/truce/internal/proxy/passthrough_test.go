package proxy_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/wire"
	"github.com/truce-k8s/truce/trucetest"
)

func (r *rig) tlsConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(r.grant.Config().CAData)
	return &tls.Config{RootCAs: roots}
}

func (r *rig) httpClient() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: r.tlsConfig(), ForceAttemptHTTP2: true}}
}

func (r *rig) request(method, path string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.grant.Config().Host+path, body)
	must(r.t, err)
	req.Header.Set("Authorization", "Bearer "+r.grant.Config().BearerToken)
	req.Header.Set("Content-Type", "application/json")
	return req
}

func do(t *testing.T, c *http.Client, req *http.Request) (code int, header http.Header, body []byte) {
	t.Helper()
	resp, err := c.Do(req)
	must(t, err)
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, resp.Header, body
}

func TestOnlyALiveTokenIsServed(t *testing.T) {
	r := newRig(t)
	if !strings.HasPrefix(r.proxy.Address(), "127.0.0.1:") {
		t.Errorf("listening on %s", r.proxy.Address())
	}
	token := r.grant.Config().BearerToken
	for _, header := range []string{"", "Bearer ", "Bearer wrong", "Basic " + token, token} {
		req := r.request(http.MethodGet, "/api/v1/secrets", nil)
		req.Header.Set("Authorization", header)
		if code, _, _ := do(t, r.httpClient(), req); code != http.StatusUnauthorized {
			t.Errorf("got %d", code)
		}
	}
	r.AtMost(0, trucetest.Match{})

	w := r.watch("", metav1.ListOptions{})
	other := connect(t, r.proxy.Grant().Config())
	r.grant.Revoke()
	select {
	case e, open := <-w.ResultChan():
		if open && e.Type != watch.Error {
			t.Errorf("got %v, want the end of the watch", e)
		}
	case <-time.After(r.Timeout):
		t.Error("the watch outlived its token")
	}
	if code, _, _ := do(t, r.httpClient(), r.request(http.MethodGet, "/version", nil)); code != http.StatusUnauthorized {
		t.Errorf("a revoked token got %d", code)
	}
	must(t, other.Create(t.Context(), r.configMap("m")))
}

func TestServeOpen(t *testing.T) {
	r := newRig(t)
	address, err := r.grant.ServeOpen(0)
	must(t, err)
	must(t, connect(t, &rest.Config{Host: "http://" + address}).Create(t.Context(), r.configMap("m")))
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/version", nil)
	must(t, err)
	req.Host = "elsewhere.invalid:80"
	if code, _, _ := do(t, http.DefaultClient, req); code != http.StatusForbidden {
		t.Errorf("another host's name got %d", code)
	}
}

func TestTheBodyLimitIsTheServers(t *testing.T) {
	r := newRig(t)
	direct, err := rest.HTTPClientFor(r.Fork().Config)
	must(t, err)
	path := "/api/v1/namespaces/" + r.Namespace + "/configmaps"
	for size, want := range map[int]int{3 << 20: http.StatusCreated, 3<<20 + 1: http.StatusRequestEntityTooLarge} {
		const object = `{"metadata": {"generateName": "m"}}`
		body := object + strings.Repeat(" ", size-len(object))
		toServer := r.request(http.MethodPost, path, strings.NewReader(body))
		toServer.Header.Del("Authorization")
		toServer.URL, _ = url.Parse(strings.TrimSuffix(r.Config.Host, "/") + path)
		sized, _, _ := do(t, r.httpClient(), r.request(http.MethodPost, path, strings.NewReader(body)))
		chunked, _, _ := do(t, r.httpClient(), r.request(http.MethodPost, path, io.MultiReader(strings.NewReader(body))))
		if server, _, _ := do(t, direct, toServer); server != want || sized != want || chunked != want {
			t.Errorf("%d bytes: the server gave %d, the proxy %d and %d; want %d", size, server, sized, chunked, want)
		}
	}
	r.AtMost(2, trucetest.Match{Verbs: trucetest.Create})
}

func TestResponsesAreTheServers(t *testing.T) {
	r := newRig(t)
	for i := range 3 {
		m := r.configMap(fmt.Sprint("m", i))
		m.Data = map[string]string{"long": strings.Repeat("x", 200<<10)} // The server compresses from 128 KiB.
		r.Create(m)
	}
	direct, err := rest.HTTPClientFor(r.Fork().Config)
	must(t, err)
	collection := "/api/v1/namespaces/" + r.Namespace + "/configmaps"
	for _, path := range []string{"/version", collection + "/m0", collection + "/absent"} {
		for _, accept := range []string{"application/json", "application/yaml", "application/vnd.kubernetes.protobuf,*/*"} {
			req := r.request(http.MethodGet, path, nil)
			req.Header.Set("Accept", accept)
			code, header, body := do(t, r.httpClient(), req)
			req.Header.Del("Authorization")
			req.URL, _ = url.Parse(strings.TrimSuffix(r.Config.Host, "/") + path)
			wantCode, wantHeader, wantBody := do(t, direct, req)
			if code != wantCode || header.Get("Content-Type") != wantHeader.Get("Content-Type") || !bytes.Equal(body, wantBody) {
				t.Errorf("%s as %s: got %d and %d bytes, want %d and %d", path, accept, code, len(body), wantCode, len(wantBody))
			}
		}
	}

	t.Run("paging", func(t *testing.T) {
		var first, second corev1.ConfigMapList
		must(t, r.program.List(t.Context(), &first, client.InNamespace(r.Namespace), client.Limit(2)))
		must(t, r.program.List(t.Context(), &second, client.InNamespace(r.Namespace), client.Continue(first.Continue)))
		if len(first.Items) != 2 || len(second.Items) != 1 {
			t.Errorf("pages of %d and %d", len(first.Items), len(second.Items))
		}
	})
	t.Run("a watch list", func(t *testing.T) {
		w, err := kubernetes.NewForConfigOrDie(r.grant.Config()).CoreV1().ConfigMaps(r.Namespace).Watch(t.Context(), metav1.ListOptions{
			SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
		})
		must(t, err)
		defer w.Stop()
		for _, want := range []watch.EventType{watch.Added, watch.Added, watch.Added, watch.Bookmark} {
			if e := <-w.ResultChan(); e.Type != want {
				t.Fatalf("got %s, want %s", e.Type, want)
			}
		}
		must(t, r.program.Create(t.Context(), r.configMap("m3")))
		if got := r.lastWrite().Hold; got != proxy.Delivered {
			t.Errorf("the hold ended as %s", got)
		}
	})
	t.Run("an upgrade", func(t *testing.T) {
		// The old form of a watch is not read, so the server itself upgrades it.
		if event := receive(t, r.dialWatch(strings.Replace(collection, "/v1/", "/v1/watch/", 1), "")); event.Type != "ADDED" {
			t.Errorf("got %+v", event)
		}
	})
	t.Run("a warning", func(t *testing.T) {
		_, header, _ := do(t, r.httpClient(), r.request(http.MethodPost, collection, strings.NewReader(`{"metadata": {"name": "warned"}, "colour": 1}`)))
		if !strings.Contains(header.Get("Warning"), "colour") {
			t.Errorf("got %v", header)
		}
	})
	t.Run("a 429", func(t *testing.T) {
		r.Throttle(trucetest.Match{Verbs: trucetest.Get}, 3e9)
		if code, header, _ := do(t, r.httpClient(), r.request(http.MethodGet, collection+"/m0", nil)); code != 429 || header.Get("Retry-After") != "3" {
			t.Errorf("got %d, %v", code, header)
		}
	})
	t.Run("impersonation", func(t *testing.T) {
		cfg := r.grant.Config()
		cfg.Impersonate.UserName = "nobody"
		if err := connect(t, cfg).Create(t.Context(), r.configMap("m")); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `"nobody"`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheProxysOwnReadsImpersonateToo(t *testing.T) {
	env := cluster.Env(t)
	upstream := rest.CopyConfig(env.Config)
	var asSelf atomic.Int32
	upstream.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Impersonate-User") != "jane" {
				asSelf.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	r := rigOn(t, env, proxy.Options{Upstream: upstream}, proxy.MergeUpdates)
	cfg := r.grant.Config()
	cfg.Impersonate = rest.ImpersonationConfig{UserName: "jane", Groups: []string{"system:masters"}}
	r.program = connect(t, cfg)
	w := r.widget()
	r.edit(label)
	must(t, r.program.Update(t.Context(), set(w, "spec.size", "L")))
	if n := asSelf.Load(); n != 0 {
		t.Errorf("%d requests did not impersonate", n)
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestUpstreamLoss(t *testing.T) {
	// A gateway with a path prefix, which can come and go.
	gateway := func(address string) *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPut {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, req.URL.Path, "|", req.Header.Get("Authorization"))
		}))
		must(t, server.Listener.Close())
		var err error
		server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		must(t, err)
		server.Start()
		t.Cleanup(server.Close)
		return server
	}
	server := gateway("127.0.0.1:0")
	r := rigOn(t, cluster.Env(t), proxy.Options{Upstream: &rest.Config{Host: server.URL + "/cluster/a", BearerToken: "lent"}})
	check := func(method string, wantCode int, want string) {
		t.Helper()
		code, header, body := do(t, r.httpClient(), r.request(method, "/api/v1/nodes/n", nil))
		if code != wantCode || !strings.Contains(string(body), want) || header.Get("Retry-After") != "" {
			t.Errorf("got %d %s, want %d with %s", code, body, wantCode, want)
		}
	}
	check(http.MethodGet, 200, "/cluster/a/api/v1/nodes/n|Bearer lent")
	check(http.MethodPut, 502, `"kind":"Status"`)
	server.Close()
	check(http.MethodGet, 503, `"reason":"ServiceUnavailable"`)
	gateway(server.Listener.Addr().String())
	check(http.MethodGet, 200, "lent")
}

func TestMiddleware(t *testing.T) {
	r := newRig(t, func(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
		switch req.Verb {
		case wire.Get:
			return proxy.Respond(http.StatusOK, "application/json", []byte(`{"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "cached"}}`)), nil
		case wire.Delete:
			return nil, apierrors.NewForbidden(req.Resource.GroupResource(), req.Name, errors.New("not in this run"))
		}
		req.Body = bytes.ReplaceAll(req.Body, []byte("red"), []byte("crimson"))
		return next(req)
	})
	must(t, r.program.Create(t.Context(), set(r.blank(), "spec.color", "red")))
	r.wantStored(map[string]any{"spec.color": "crimson"})
	if got := r.read(r.program).GetName(); got != "cached" {
		t.Errorf("read %q", got)
	}
	if err := r.program.Delete(t.Context(), r.blank()); !apierrors.IsForbidden(err) {
		t.Errorf("got %v", err)
	}
}
