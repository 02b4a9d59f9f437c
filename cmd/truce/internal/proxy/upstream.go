package proxy

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/live"
)

// upstream is the way to the API server. client-go's transports bring exec
// plugins, rotating tokens and certificates, impersonation and HTTP proxies.
type upstream struct {
	url       *url.URL
	transport http.RoundTripper
	// upgrades speaks only HTTP/1.1, as HTTP/2 cannot switch protocols.
	upgrades http.RoundTripper
}

func newUpstream(cfg *rest.Config) (*upstream, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.UserAgent = "" // The program's own names its field manager.
	var u upstream
	var err error
	if u.url, _, err = rest.DefaultServerUrlFor(cfg); err != nil {
		return nil, fmt.Errorf("the API server's address: %w", err)
	}
	if u.transport, err = rest.TransportFor(cfg); err == nil {
		cfg.NextProtos = []string{"http/1.1"}
		u.upgrades, err = rest.TransportFor(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("the API server's credentials: %w", err)
	}
	return &u, nil
}

// send makes one round trip, and leaves req as it was.
func (u *upstream) send(req *Request) (*http.Response, error) {
	out := req.HTTP.Clone(req.HTTP.Context())
	out.RequestURI = ""
	(&httputil.ProxyRequest{Out: out}).SetURL(u.url)
	if !req.Stream {
		out.Body, out.ContentLength, out.TransferEncoding = nil, int64(len(req.Body)), nil
	}
	if len(req.Body) > 0 {
		// With GetBody, a request that a closing connection did not take is sent on another.
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(req.Body)), nil }
		out.Body, _ = out.GetBody()
	}
	if out.Header.Get("Upgrade") != "" {
		return u.upgrades.RoundTrip(out)
	}
	return u.transport.RoundTrip(out)
}

// reader makes the proxy's own reads about one request's object. It impersonates
// whoever the request does, so a conflict tells nobody what they may not read.
func (u *upstream) reader(req *Request) (*live.Reader, error) {
	client := &http.Client{Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
		out = out.Clone(out.Context())
		out.Header.Set("User-Agent", "truce-proxy")
		for key, values := range req.HTTP.Header {
			if strings.HasPrefix(key, "Impersonate-") {
				out.Header[key] = values
			}
		}
		return u.transport.RoundTrip(out)
	}), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return live.NewReader(&rest.Config{Host: u.url.String(), QPS: -1, WarningHandlerWithContext: rest.NoWarnings{}}, client)
}
