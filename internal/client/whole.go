package client

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// wholeRead is a Get by Mutate or Confirm, on its way through the caller's wrappers, which
// decide which object is meant. If Truce's client is below them, it answers each Get of that
// kind with the untransformed object, starts no informer, and notes what it has served.
type wholeRead struct {
	kind schema.GroupKind
	// fresh means that only the server's present answer will do.
	fresh  bool
	reason readReason

	mu     sync.Mutex
	served []servedObject
}

// servedObject is one answer of Truce's client to a [wholeRead]. Its address is zero if the object came from elsewhere.
type servedObject struct {
	at Address
	// uid is "" if the object was not found.
	uid types.UID
	// live means that body and err are the server's answer.
	live bool
	body wire.Body
	err  error
}

type wholeReadKey struct{}

// get reads key through c, which can be any client. An object that r has had from the server is not asked for again.
func (r *wholeRead) get(ctx context.Context, c client.Client, key client.ObjectKey, obj client.Object) (servedObject, error) {
	kind, _ := c.GroupVersionKindFor(obj) // If this fails, Get returns the same error.
	r.kind = kind.GroupKind()
	err := c.Get(context.WithValue(ctx, wholeReadKey{}, r), key, obj)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, served := range slices.Backward(r.served) {
		if err == nil && served.uid == obj.GetUID() || apierrors.IsNotFound(err) && served.uid == "" {
			return served, err
		}
	}
	// If a wrapper hides what Truce's client has served, that is as final as the server's NotFound.
	return servedObject{live: len(r.served) > 0 && apierrors.IsNotFound(err)}, err
}

// serveWhole reports false, and does nothing, for a Get that is no [wholeRead].
func (c *Client) serveWhole(ctx context.Context, key client.ObjectKey, obj client.Object) (bool, error) {
	read, _ := ctx.Value(wholeReadKey{}).(*wholeRead)
	if read == nil {
		return false, nil
	}
	at, err := c.locate(obj, key)
	if err != nil || at.Kind.GroupKind() != read.kind {
		return false, nil
	}
	read.mu.Lock()
	defer read.mu.Unlock()
	served := servedObject{at: at}
	var found client.Object
	if !read.fresh {
		found = at.newestWhole(obj)
	}
	if found == nil {
		if i := slices.IndexFunc(read.served, func(s servedObject) bool { return s.live && s.at.object() == at.object() && s.at.Kind == at.Kind }); i >= 0 {
			served.body, served.err = read.served[i].body, read.served[i].err
		} else {
			served.body, served.err = at.read(ctx, read.reason)
		}
		if served.live, err = true, served.err; err == nil {
			found, err = decodeLike(obj, served.body)
		}
	}
	if err == nil {
		object.Overwrite(obj, found)
		obj.GetObjectKind().SetGroupVersionKind(at.Kind)
		served.uid = obj.GetUID()
	}
	read.served = append(read.served, served)
	return true, err
}

// newestWhole returns a copy of the newest untransformed version that is at hand, or nil.
func (at Address) newestWhole(like client.Object) client.Object {
	var cached client.Object
	if view := at.view(); view != nil {
		if cached, _ = view.Current(at.Key).(client.Object); cached == nil {
			return nil
		} else if view.Transform() == nil {
			return object.Clone(cached)
		}
	}
	body, known := at.answer("")
	if !known || cached != nil && !overlay.Reached(body.Version, cached.GetResourceVersion()) || body.Protobuf && at.Shape != views.Typed {
		return nil
	}
	obj, _ := decodeLike(like, body) // If it does not fit, the read from the server reports that.
	return obj
}

// wholeReader serves a [wholeRead] below a custom NewClient, which may be a wrapper too.
type wholeReader struct {
	client.Reader
	client *Client
}

func (r wholeReader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if served, err := r.client.serveWhole(ctx, key, obj); served {
		return err
	}
	return r.Reader.Get(ctx, key, obj, opts...)
}
