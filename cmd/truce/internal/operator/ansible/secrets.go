package ansible

import (
	"bytes"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/wire"
	"github.com/truce-k8s/truce/internal/wire/events"
)

var secretsResource = schema.GroupResource{Resource: "secrets"}

// givenSecrets returns the secrets that a run has before its first request.
func givenSecrets(cr *unstructured.Unstructured, p play) *redact.Secrets {
	s := &redact.Secrets{}
	s.Allow(cr.GetName(), cr.GetNamespace())
	s.Add(operator.OwnCredentials()...)
	s.Add(p.credentials...)
	s.Learn(cr.Object)
	spec, _ := cr.Object["spec"].(map[string]any)
	s.Add(redact.Credentials(spec)...)
	return s
}

// learnSecrets is middleware that adds the values of the Secrets that the run sends, reads or watches.
func (a *access) learnSecrets(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
	if req.Stream || req.Verb == "" {
		return next(req)
	}
	if mayHoldSecret(req, req.Body) {
		a.learn(req, wire.ParseBody(req.HTTP.Header.Get("Content-Type"), req.Body))
	}
	resp, err := next(req)
	if err != nil {
		return resp, err
	}
	contentType := resp.Header.Get("Content-Type")
	if req.Verb == wire.Watch {
		resp.Body = &watchedBody{resp.Body, events.NewSplitter(contentType), func(e wire.Event) { a.learn(req, e.Object) }}
		return resp, nil
	}
	// The whole answer is read, however long: a value that is not learned would not be hidden.
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(data))
	switch {
	case !mayHoldSecret(req, data):
	case req.Verb == wire.List || req.Verb == wire.DeleteCollection:
		a.learn(req, wire.ParseBody(contentType, data).Items()...)
	default:
		a.learn(req, wire.ParseBody(contentType, data))
	}
	return resp, nil
}

// mayHoldSecret spares most bodies from being decoded.
func mayHoldSecret(req *proxy.Request, body []byte) bool {
	return req.Resource.GroupResource() == secretsResource || req.Subresource == "token" || bytes.Contains(body, []byte("Secret"))
}

func (a *access) learn(req *proxy.Request, objects ...wire.Body) {
	for _, object := range objects {
		content, _ := object.Content() // What does not parse has nothing to learn.
		switch {
		case req.Subresource == "token":
			token, _, _ := unstructured.NestedString(content, "status", "token")
			a.secrets.Add(token)
		case req.Resource.GroupResource() == secretsResource:
			a.secrets.LearnSecret(content)
		default:
			a.secrets.Learn(content)
		}
	}
}

// A watchedBody gives each event of a watch to see, before its reader has the event's end.
type watchedBody struct {
	io.ReadCloser
	// splitter is nil if the stream is not understood.
	splitter *events.Splitter
	see      func(wire.Event)
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.splitter != nil && !b.splitter.Feed(p[:n], b.see) {
		b.splitter = nil
	}
	return n, err
}
