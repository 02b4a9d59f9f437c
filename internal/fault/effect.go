package fault

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/wire"
)

// ErrConnection is the error of a request that got no answer. As on a real
// network, it does not tell whether the request committed.
var ErrConnection = fmt.Errorf("injected fault: %w", syscall.ECONNRESET)

type sender = func(*http.Request) (*http.Response, error)

// An Effect is what a rule does to a request. The zero Effect does nothing.
type Effect struct {
	// name is shown in the log. Hooks have none: they are no fault in themselves.
	name  string
	apply func(*http.Request, sender) (*http.Response, error)
	// choose, if set, gives the effect for each request. It may block and call the injector.
	choose func(wire.Target) Effect
}

// Before runs hook on the caller's goroutine, with the request's context, and
// then sends the request.
func Before(hook func(context.Context)) Effect {
	return Effect{apply: func(req *http.Request, send sender) (*http.Response, error) {
		hook(req.Context())
		return send(req)
	}}
}

// After runs hook when the server has answered and the caller does not know yet.
func After(hook func(context.Context)) Effect {
	return Effect{apply: func(req *http.Request, send sender) (*http.Response, error) {
		resp, err := send(req)
		hook(req.Context())
		return resp, err
	}}
}

// DropRequest fails the request with [ErrConnection] before it reaches the server.
func DropRequest() Effect {
	return Effect{name: "request lost", apply: func(*http.Request, sender) (*http.Response, error) {
		return nil, ErrConnection
	}}
}

// DropResponse lets the server finish the request, then fails it with [ErrConnection].
func DropResponse() Effect {
	return Effect{name: "response lost", apply: func(req *http.Request, send sender) (*http.Response, error) {
		resp, err := send(req)
		if err != nil {
			return nil, err
		}
		return Lose(resp)
	}}
}

// Lose returns what a transport gives its caller in place of a response that is lost.
func Lose(resp *http.Response) (*http.Response, error) {
	// The server sends no header before a write has committed.
	_ = resp.Body.Close()
	return nil, ErrConnection
}

// Fail answers with an HTTP error status in the server's stead.
func Fail(code int) Effect {
	return Effect{name: "injected", apply: func(req *http.Request, _ sender) (*http.Response, error) {
		return refusal(req, code, 0)
	}}
}

// Throttle answers 429 with a Retry-After of seconds, which client-go obeys by
// itself up to ten times.
func Throttle(seconds int) Effect {
	return Effect{name: "injected", apply: func(req *http.Request, _ sender) (*http.Response, error) {
		resp, err := refusal(req, http.StatusTooManyRequests, seconds)
		if err == nil {
			resp.Header.Set("Retry-After", strconv.Itoa(seconds))
		}
		return resp, err
	}}
}

// refusal is JSON whatever was asked for, as client-go decodes by Content-Type.
func refusal(req *http.Request, code, retryAfter int) (*http.Response, error) {
	status := apierrors.NewGenericServerResponse(code, req.Method, schema.GroupResource{}, "", "", retryAfter, false).Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Message = "injected fault: " + strings.ToLower(http.StatusText(code))
	body, err := json.Marshal(status)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		Status:        fmt.Sprintf("%d %s", code, http.StatusText(code)),
		StatusCode:    code,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       req,
	}, nil
}
