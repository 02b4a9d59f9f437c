package proxy

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/wire"
)

// A Request is on its way to the API server. Middleware may change it in place.
type Request struct {
	// HTTP has the program's method, path, query and headers, less its token.
	HTTP *http.Request
	// Target's Verb is empty if the request is not about a resource.
	wire.Target
	// Body is what is sent in place of HTTP.Body. It is nil for a Stream.
	Body []byte
	// Stream is set for what the proxy passes on unread: upgrades, logs, and the
	// proxy subresources of Pods, Services and Nodes.
	Stream bool

	// mergeable means that a conflict over this write may be merged.
	mergeable bool
}

// A Handler answers a request. The caller closes the response's body. An error
// of package apierrors reaches the program as its Status, any other as a 5xx.
type Handler func(*Request) (*http.Response, error)

// Middleware answers a request by itself, or calls next.
type Middleware func(req *Request, next Handler) (*http.Response, error)

// MergeUpdates is middleware that lets a PUT of an object, or of its status, be merged.
func MergeUpdates(req *Request, next Handler) (*http.Response, error) {
	req.mergeable = req.mergeable || req.isUpdate()
	return next(req)
}

// MergeStatusPatch is middleware that lets a write of the status subresource be
// merged: a PUT, and also a JSON merge patch that carries a resourceVersion.
// Such a patch is otherwise taken as a lock that its author asked for, so use
// this only where a tool is known to add the version by itself.
func MergeStatusPatch(req *Request, next Handler) (*http.Response, error) {
	mediaType, _, _ := mime.ParseMediaType(req.HTTP.Header.Get("Content-Type"))
	if req.Subresource == "status" && (req.Verb == wire.Update || req.Verb == wire.Patch && mediaType == string(types.MergePatchType)) {
		req.mergeable = true
	}
	return next(req)
}

// Respond returns a response for middleware to answer with.
func Respond(code int, contentType string, body []byte) *http.Response {
	resp := &http.Response{StatusCode: code, Header: http.Header{}}
	setBody(resp, contentType, body)
	return resp
}

func setBody(resp *http.Response, contentType string, body []byte) {
	resp.Header.Set("Content-Type", contentType)
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

// maxResponse is the most of one response that the proxy keeps in memory.
const maxResponse = 16 << 20

var errLongResponse = fmt.Errorf("the response is longer than %d MiB", maxResponse>>20)

// ReadBody returns a response's body, which must not be a watch's or a stream's.
// It fails beyond 16 MiB. Either way resp can still be read from its start.
func ReadBody(resp *http.Response) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxResponse+1))
	if err == nil && len(data) <= maxResponse {
		_ = resp.Body.Close()
		setBody(resp, resp.Header.Get("Content-Type"), data)
		return data, nil
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(data), resp.Body), resp.Body}
	if err == nil {
		err = errLongResponse
	}
	return nil, err
}

func (r *Request) isUpdate() bool {
	return r.Verb == wire.Update && r.isWhole()
}

// isWhole reports whether the request is answered with the object itself.
func (r *Request) isWhole() bool { return r.Subresource == "" || r.Subresource == "status" }

func (r *Request) key() Key {
	return Key{Resource: r.Resource.GroupResource(), Namespace: r.Namespace, Name: r.Name}
}

func (r *Request) sent() wire.Body {
	return wire.ParseBody(r.HTTP.Header.Get("Content-Type"), r.Body)
}

// lock returns the resourceVersion on which the write is conditional, or "".
func (r *Request) lock() string {
	switch {
	case r.Verb == wire.Create && r.Subresource == "":
		return ""
	case r.HTTP.Method == http.MethodDelete && len(r.Body) == 0:
		return r.HTTP.URL.Query().Get("resourceVersion")
	}
	return r.sent().Lock()
}
