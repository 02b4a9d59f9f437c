package transport

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/resolve"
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

	// Mergeable means that a conflict over this write may be merged. For a JSON merge
	// patch of status, it also makes the patch count as an update.
	Mergeable bool
	// Patch, if set, has the patch guarded. With ObserveOnly, what it erases is only reported.
	Patch       *resolve.Patch
	ObserveOnly bool
	// Unseen, if set, is what a merge by another of the program's clients has kept from the request's author.
	Unseen *resolve.Unseen
	// Deletion, if set on a delete or an eviction, makes it spare a replacement of the object.
	Deletion *resolve.Deletion
	// Outcome is set by [Writer.Write].
	Outcome resolve.Outcome
}

// SetBody replaces the body of resp.
func SetBody(resp *http.Response, contentType string, body []byte) {
	resp.Header.Set("Content-Type", contentType)
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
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
		SetBody(resp, resp.Header.Get("Content-Type"), data)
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

// IsUpdate reports whether the request is a PUT of an object or of its status.
func (r *Request) IsUpdate() bool {
	return r.Verb == wire.Update && r.IsWhole()
}

// PatchType returns the type of a patch, and "" for any other request.
func (r *Request) PatchType() types.PatchType {
	if r.Verb != wire.Patch {
		return ""
	}
	mediaType, _, _ := mime.ParseMediaType(r.HTTP.Header.Get("Content-Type"))
	return types.PatchType(mediaType)
}

// IsMergePatch reports whether the request is a merge patch, plain or strategic.
func (r *Request) IsMergePatch() bool {
	kind := r.PatchType()
	return kind == types.MergePatchType || kind == types.StrategicMergePatchType
}

// IsWhole reports whether the request is answered with the object itself.
func (r *Request) IsWhole() bool { return r.Subresource == "" || r.Subresource == "status" }

// Key returns what the request is about.
func (r *Request) Key() Key {
	return Key{Resource: r.Resource.GroupResource(), Namespace: r.Namespace, Name: r.Name}
}

// Sent returns the body.
func (r *Request) Sent() wire.Body {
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
	return r.Sent().Lock()
}

// KeyOf returns the key of the object that a write was answered with. The URL
// of a create has no name.
func (r *Request) KeyOf(answer wire.Body) Key {
	key := r.Key()
	if r.Verb == wire.Create && r.Subresource == "" {
		key.Name = answer.Name
	}
	return key
}
