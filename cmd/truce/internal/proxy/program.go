package proxy

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// program is a grant as its [transport.Writer] sees it.
type program struct {
	*Proxy
	watches *watches
	own     *ownVersions
}

func (p program) Send(req *Request) (*http.Response, wire.Body, error) {
	defer p.own.Begin(req.Key())()
	resp, answer, err := p.exchange(req)
	switch {
	case req.Subresource == "token", req.DryRun:
	case err == nil && resp.StatusCode < http.StatusMultipleChoices:
		// What is not stored, such as a TokenReview, has no version. After a
		// delete, nothing is merged by the rules on UIDs and deletion.
		if answer.Version != "" || req.Name != "" && req.Verb != wire.Delete {
			p.own.record(req.KeyOf(answer), answer.Version)
		}
		if req.IsWhole() && req.Verb != wire.Delete {
			p.versions.add(req.Resource, answer, wire.FieldManager(req.HTTP))
		}
	case req.Name == "":
	case err != nil && wire.MayHaveCommitted(err), err == nil && req.MayHaveCommitted(resp.StatusCode, answer, nil):
		p.own.record(req.Key(), "")
	}
	return resp, answer, err
}

// exchange makes a round trip. The answer is zero if it is too long to keep.
func (p program) exchange(req *Request) (*http.Response, wire.Body, error) {
	resp, err := p.upstream.send(req)
	if err != nil {
		return nil, wire.Body{}, err
	}
	data, err := ReadBody(resp)
	if err != nil && !errors.Is(err, errLongResponse) {
		_ = resp.Body.Close()
		return nil, wire.Body{}, err
	}
	return resp, wire.ParseBody(resp.Header.Get("Content-Type"), data), nil
}

func (p program) Reader(req *Request) (*live.Reader, error) { return p.upstream.reader(req) }

func (p program) Newest(ctx context.Context, reader *live.Reader, q live.Query, seen string) (wire.Body, error) {
	body, err := reader.Newest(ctx, q)
	if err == nil && p.opts.Trace {
		for earlier := range reader.Between(ctx, q, seen, body.Version) {
			p.versions.keep(q.Resource, earlier)
		}
	}
	return body, err
}

func (p program) Keep(resource schema.GroupVersionResource, object wire.Body) {
	p.versions.keep(resource, object)
}

func (p program) Kept(resource schema.GroupVersionResource, key Key, version string) (wire.Body, bool) {
	return p.versions.at(resource, key, version)
}

func (p program) OwnWrites(ctx context.Context, c transport.Conflict, _ bool) resolve.OwnWrites {
	return resolve.OwnWrites{Forbids: p.own.between(ctx, c.Key, c.Base, c.Newest, c.Time)}
}

func (p program) Shown(key Key, version string) bool { return p.watches.showed(key, version) }
