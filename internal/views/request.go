package views

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// pageSize is that of client-go's reflector.
	pageSize = 500
	// acceptMetadata falls back to whole objects, which decode as metadata too.
	acceptMetadata = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
)

type requestKey struct{}

// request is what the transport must know of a request made through a view. It travels in
// the context, since the informer's list function may overwrite any option with its own.
type request struct {
	view *View
	// own is set for a LIST that the view sends, and not its informer. The fields below are for those.
	own bool
	// narrow restricts it to one object or namespace.
	narrow overlay.Key
	// page is the token that the page before it ended with.
	page string
	// metadata, if set, asks for metadata alone, and takes the answer.
	metadata *wire.Body
}

// InformerTransport tells each view what its informer's requests ask for.
func (r *Registry) InformerTransport(prefix wire.Prefix, next http.RoundTripper) http.RoundTripper {
	return informerTransport{process: r.process, prefix: prefix, next: next}
}

type informerTransport struct {
	process *process
	prefix  wire.Prefix
	next    http.RoundTripper
}

func (t informerTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t informerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	marked, ok := req.Context().Value(requestKey{}).(request)
	if !ok || marked.view.registry.process != t.process {
		return t.next.RoundTrip(req)
	}
	target, ok := t.prefix.Parse(req)
	if !ok {
		return t.next.RoundTrip(req)
	}
	// The mark is taken off, as there can be another such transport below.
	req = req.Clone(context.WithValue(req.Context(), requestKey{}, nil))
	query := req.URL.Query()
	scope, err := wire.ParseScope(target, query)
	if err != nil {
		return nil, fmt.Errorf("reading the selectors of the informer for %s: %w", target.Resource.GroupResource(), err)
	}
	marked.view.learnFrom(req, target, scope, query)
	makeConsistent(target.Verb, query)
	if marked.own {
		marked.setOptions(scope, query)
	}
	if namespace := marked.narrow.Namespace; namespace != "" && target.Namespace == "" {
		if len(rest.IsValidPathSegmentName(namespace)) > 0 {
			return nil, errors.New("invalid namespace")
		}
		prefix, resource := path.Split(req.URL.Path)
		req.URL.Path, req.URL.RawPath = path.Join(prefix, "namespaces", namespace, resource), ""
	}
	req.URL.RawQuery = query.Encode()
	if marked.metadata != nil {
		return roundTripForMetadata(t.next, req, marked.metadata)
	}
	return t.next.RoundTrip(req)
}

// learnFrom registers the view at its first request.
func (v *View) learnFrom(req *http.Request, target wire.Target, scope wire.Scope, query url.Values) {
	asksFor := [...]string{req.URL.Path, sortTerms(query.Get("labelSelector")), sortTerms(query.Get("fieldSelector"))}
	v.learn.Do(func() {
		v.resource, v.scope, v.asksFor = target.Resource, scope, asksFor
		v.protobuf = strings.HasPrefix(req.Header.Get("Accept"), runtime.ContentTypeProtobuf)
		v.registry.add(v)
	})
	if v.form.Kind.Empty() && !v.resource.Empty() && asksFor != v.asksFor {
		v.untrack(errors.New("its requests differ in resource, namespace or selectors"))
	}
}

// sortTerms undoes the random order of a selector that was made from a map.
func sortTerms(selector string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(selector, ",")), ",")
}

// makeConsistent rules out an answer from before this process's writes, or a former leader's.
func makeConsistent(verb wire.Verb, query url.Values) {
	switch version := query.Get("resourceVersion"); {
	case version == "0":
		query.Del("resourceVersion")
		if verb == wire.List {
			query.Del("resourceVersionMatch")
		}
	case version != "" && verb == wire.List && !query.Has("resourceVersionMatch"):
		// The server pages a consistent first list, as it would not have at "0", and so the reflector
		// goes on asking for pages. With a limit, its "not older than this" would mean "exactly this".
		query.Del("limit")
	}
}

func (r request) setOptions(scope wire.Scope, query url.Values) {
	query.Set("limit", strconv.Itoa(pageSize))
	if r.page != "" {
		query.Set("continue", r.page)
	}
	if r.narrow.Name != "" {
		query.Del("limit")
		query.Set("fieldSelector", scope.FieldsWithName(r.narrow.Name).String())
	}
	// An informer adds its shard above the list function.
	if shard := r.view.scope.Shard(); shard != "" {
		query.Set("shardSelector", shard)
	}
}

// roundTripForMetadata puts the answer to a LIST into body, and leaves none for the
// informer's client, whose Go type it would not fit.
func roundTripForMetadata(next http.RoundTripper, req *http.Request, body *wire.Body) (*http.Response, error) {
	req.Header.Set("Accept", acceptMetadata)
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	read, err := wire.ReadResponse(resp)
	if err != nil {
		return nil, err
	}
	*body, resp.Body = wire.ParseBody(resp.Header.Get("Content-Type"), read), io.NopCloser(bytes.NewReader(nil))
	return resp, nil
}

// WrapTransport returns copies of both ways by which a constructor may reach the server.
func WrapTransport(config *rest.Config, client *http.Client, wrapper func(http.RoundTripper) http.RoundTripper) (*rest.Config, *http.Client) {
	config = rest.CopyConfig(config)
	config.Wrap(wrapper)
	if client == nil {
		return config, nil
	}
	wrapped := *client
	if wrapped.Transport == nil {
		wrapped.Transport = http.DefaultTransport
	}
	wrapped.Transport = wrapper(wrapped.Transport)
	return config, &wrapped
}
