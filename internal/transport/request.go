package transport

import (
	"encoding/json"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/object"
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

	// Mergeable means that a conflict over this write may be merged.
	Mergeable bool
	// Policy is what the user has declared for the kind. Its Merge is not looked at.
	Policy resolve.Policy
	// Patch, if set, has the patch guarded.
	Patch *resolve.Patch
	// Ours and Encode, if set, stand in for the body of an update: Ours returns the object that the
	// write would make of its base, and Encode the body that stores a merged one.
	Ours   func(base object.Map) (object.Map, error)
	Encode func(*resolve.Replacement) ([]byte, error)
	// Unseen, if set, is the changes that another client of the program has merged past, and the author has not read.
	Unseen *resolve.Unseen
	// Deletion, if set on a delete or an eviction, makes it spare a replacement of the object.
	Deletion *resolve.Deletion
	// These are set by [Writer.Write]. Conflict is nil if there was none.
	Outcome  resolve.Outcome
	Conflict *Conflict

	// sent was parsed from the bytes of parsed.
	sent   wire.Body
	parsed []byte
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
	return types.PatchType(wire.MediaType(r.HTTP.Header.Get("Content-Type")))
}

// IsMergePatch reports whether the request is a merge patch, plain or strategic.
func (r *Request) IsMergePatch() bool {
	kind := r.PatchType()
	return kind == types.MergePatchType || kind == types.StrategicMergePatchType
}

// Sent returns the body. It is parsed again only if Body has been replaced.
func (r *Request) Sent() wire.Body {
	if len(r.Body) != len(r.parsed) || len(r.Body) > 0 && &r.Body[0] != &r.parsed[0] {
		r.sent, r.parsed = wire.ParseBody(r.HTTP.Header.Get("Content-Type"), r.Body), r.Body
	}
	return r.sent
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

// rewritten returns the request with the replacement in place of what it sent.
func (r *Request) rewritten(replacement *resolve.Replacement) (*Request, error) {
	again := *r
	again.HTTP = r.HTTP.Clone(r.HTTP.Context())
	var err error
	switch sent := r.Sent(); {
	case replacement.UID != "":
		again.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
		again.Body = sent.WithUID(replacement.UID)
	case replacement.Merged == nil:
		again.Body = replacement.Patch
	case r.Encode != nil:
		again.Body, err = r.Encode(replacement)
	case sent.Protobuf:
		again.Body, err = wire.EncodeProtobuf(sent.Kind, replacement.Merged)
	default:
		again.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
		again.Body, err = json.Marshal(replacement.Merged)
	}
	return &again, err
}
