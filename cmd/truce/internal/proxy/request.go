package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"

	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// A Request is what middleware is given.
type Request = transport.Request

// A Key names an object.
type Key = wire.Key

// A Handler answers a request. The caller closes the response's body. An error
// of package apierrors reaches the program as its Status, any other as a 5xx.
type Handler func(*Request) (*http.Response, error)

// Middleware answers a request by itself, or calls next.
type Middleware func(req *Request, next Handler) (*http.Response, error)

// MergeUpdates is middleware that lets a PUT of an object, or of its status, be merged.
func MergeUpdates(req *Request, next Handler) (*http.Response, error) {
	req.Mergeable = req.Mergeable || req.IsUpdate()
	return next(req)
}

// NameFieldManager returns middleware that puts name on each write that names no
// field manager. The server would otherwise take the client library's name.
func NameFieldManager(name string) Middleware {
	return func(req *Request, next Handler) (*http.Response, error) {
		query := req.HTTP.URL.Query()
		if !req.Stream && (req.Verb == wire.Create || req.Verb == wire.Update || req.Verb == wire.Patch) && query.Get("fieldManager") == "" {
			query.Set("fieldManager", name)
			req.HTTP.URL.RawQuery = query.Encode()
		}
		return next(req)
	}
}

// Respond returns a response for middleware to answer with.
func Respond(code int, contentType string, body []byte) *http.Response {
	resp := &http.Response{StatusCode: code, Header: http.Header{}}
	wire.SetResponse(resp, contentType, body)
	return resp
}

// MaxResponse is the most of one response that the proxy keeps in memory.
const MaxResponse = 16 << 20

var errLongResponse = fmt.Errorf("the response is longer than %d MiB", MaxResponse>>20)

// ReadBody returns a response's body, which must not be a watch's or a stream's.
// It fails beyond 16 MiB. Either way resp can still be read from its start.
func ReadBody(resp *http.Response) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(resp.Body, MaxResponse+1))
	if err == nil && len(data) <= MaxResponse {
		_ = resp.Body.Close()
		wire.SetResponse(resp, resp.Header.Get("Content-Type"), data)
		return data, nil
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(data), resp.Body), resp.Body}
	return nil, cmp.Or(err, errLongResponse)
}
