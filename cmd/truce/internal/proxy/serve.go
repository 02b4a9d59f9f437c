package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/wire"
)

// maxBody is kube-apiserver's limit, which no flag changes.
const maxBody = 3 << 20

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (g *Grant) serve(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()

	req, err := readRequest(w, r)
	if err != nil {
		g.proxy.fail(w, req.Verb, err)
		return
	}
	overWebSocket := isWebSocketWatch(r, req.Target)
	forward := httputil.ReverseProxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.RawQuery = pr.In.URL.RawQuery
			pr.Out.Header.Del("Authorization")
			if overWebSocket {
				removeUpgrade(pr.Out.Header)
			}
			if !req.Stream {
				// The transport then asks for gzip itself and undoes it. That saves
				// the network as much, and on loopback it would only cost time.
				pr.Out.Header.Del("Accept-Encoding")
			}
		},
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			req.HTTP = out
			resp, err := g.handler(req)
			switch {
			case err != nil:
			case overWebSocket && resp.StatusCode == http.StatusOK:
				defer resp.Body.Close()
				g.proxy.count(req.Verb, http.StatusSwitchingProtocols)
				serveWebSocket(ctx, w, r, resp, cancel)
				return nil, errUpgraded
			default:
				g.proxy.count(req.Verb, resp.StatusCode)
			}
			return resp, err
		}),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, errUpgraded) {
				return
			}
			if errors.Is(err, g.proxy.opts.DisconnectOn) || r.Context().Err() != nil {
				panic(http.ErrAbortHandler) // This is how net/http is told to break the connection.
			}
			g.proxy.fail(w, req.Verb, err)
		},
		BufferPool: buffers{},
		ErrorLog:   quiet,
	}
	forward.ServeHTTP(w, r.WithContext(ctx))
}

func readRequest(w http.ResponseWriter, r *http.Request) (*Request, error) {
	req := &Request{}
	req.Target, _ = wire.Parse(r)
	req.Stream = req.IsStream(r) && !isWebSocketWatch(r, req.Target)
	if req.Stream || r.ContentLength == 0 {
		return req, nil
	}
	var err error
	if r.ContentLength <= maxBody {
		req.Body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	}
	if _, long := errors.AsType[*http.MaxBytesError](err); long || r.ContentLength > maxBody {
		return req, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
	}
	if err != nil {
		return req, apierrors.NewBadRequest("reading the request: " + err.Error())
	}
	req.DryRun = req.IsDryRun(func() wire.Body { return wire.ParseBody(r.Header.Get("Content-Type"), req.Body) })
	return req, nil
}

// fail answers with err's Status. It sends no Retry-After, on which client-go
// would repeat a write that may have been stored.
func (p *Proxy) fail(w http.ResponseWriter, verb wire.Verb, err error) {
	status := metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusBadGateway, Reason: metav1.StatusReasonInternalError,
		Message: "truce: no answer from the API server: " + err.Error(),
	}
	var api apierrors.APIStatus
	switch {
	case errors.As(err, &api):
		status = api.Status()
	case !wire.MayHaveCommitted(err):
		status.Code, status.Reason = http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable
	}
	p.count(verb, int(status.Code))
	contentType, body := wire.EncodeStatus(status, false)
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(body) // The program may have gone.
}

func (p *Proxy) count(verb wire.Verb, code int) {
	if p.opts.OnRequest != nil {
		p.opts.OnRequest(verb, code)
	}
}

// bufferSize fits most events. Each open watch holds a buffer.
const bufferSize = 8 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }
