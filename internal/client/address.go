package client

import (
	"context"
	"slices"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// Address is one object in one form, and the way to all that a client knows of it.
type Address struct {
	views.Form
	Resource schema.GroupVersionResource
	Key      client.ObjectKey

	client *Client
	kind   unique.Handle[schema.GroupKind]
	// protobuf means that the caller's Go type travels in that encoding.
	protobuf      bool
	clusterScoped bool
}

func (c *Client) locate(obj client.Object, key client.ObjectKey) (Address, error) {
	kind, err := c.kindAddress(obj)
	if err != nil {
		return Address{}, err
	}
	at := *kind
	if at.Key = key; at.clusterScoped {
		at.Key.Namespace = ""
	}
	return at, nil
}

// kindAddress returns the address of like's form, with no key. It asks the mapper once, as controller-runtime's client does.
func (c *Client) kindAddress(like client.Object) (*Address, error) {
	form, err := c.registry.FormOf(like, c.Scheme())
	if err != nil {
		return nil, err
	}
	c.kindsMu.RLock()
	at := c.kinds[form]
	c.kindsMu.RUnlock()
	if at != nil {
		return at, nil
	}
	mapping, err := c.mapper.RESTMapping(form.Kind.GroupKind(), form.Kind.Version)
	if err != nil {
		return nil, err
	}
	at = &Address{
		Form: form, Resource: mapping.Resource, client: c, kind: unique.Make(form.Kind.GroupKind()),
		protobuf: object.TravelsAsProtobuf(like, c.contentType), clusterScoped: mapping.Scope.Name() == meta.RESTScopeNameRoot,
	}
	c.kindsMu.Lock()
	defer c.kindsMu.Unlock()
	set(&c.kinds, form, at)
	return at, nil
}

func (at Address) id() bases.ID { return bases.ID{Kind: at.kind, Key: at.Key} }

// objectID names an object, or with an empty key a kind, in the cluster of one client. A reconcile can use several.
type objectID struct {
	client *Client
	bases.ID
}

func (at Address) object() objectID { return objectID{at.client, at.id()} }

func (at Address) key() wire.Key {
	return wire.Key{Resource: at.Resource.GroupResource(), Namespace: at.Key.Namespace, Name: at.Key.Name}
}

func (at Address) kindName() string { return at.Kind.GroupKind().String() }

// view returns the informer that would hold the object in its form, or nil. One whose
// objects a caller may have changed is of no use here.
func (at Address) view() *views.View {
	if view := at.client.registry.View(at.Form, at.Key); view != nil && !view.Shared() {
		return view
	}
	return nil
}

func (at Address) query(reason readReason) live.Query {
	return live.Query{Resource: at.Resource, Key: at.Key, Protobuf: at.protobuf, OnRequest: func() { countRead(at.Kind.GroupKind(), reason) }}
}

// read returns the stored object. What it learns also enters the overlays, so
// that a retry does not begin from the same stale copy.
func (at Address) read(ctx context.Context, reason readReason) (wire.Body, error) {
	registry := at.client.registry
	asked := registry.Now()
	body, err := at.client.live.Newest(ctx, at.query(reason))
	if err == nil || apierrors.IsNotFound(err) {
		registry.Learn(at.Resource, at.Key, body, asked)
	}
	if err == nil {
		at.client.own.Keep(at.key(), body)
	}
	return body, err
}

// HasStatus reports whether the resource has a status subresource.
func (at Address) HasStatus(ctx context.Context) (bool, error) {
	return at.client.live.HasStatus(ctx, at.Resource)
}

// Cached is an object as the informers of its kind show it.
type Cached struct {
	// Object is nil if no synced informer shows it for certain. It must not be changed.
	Object object.Object
	// Whole means that no cache transform or metadata informer has left anything out.
	Whole bool
}

// Cached returns the object in like's form if an informer has that, and else in the fullest.
func (at Address) Cached(like client.Object) (found Cached) {
	for _, shape := range [...]views.Shape{views.Metadata, views.Typed, views.Unstructured} {
		view := at.client.registry.View(views.Form{Kind: at.Kind, Shape: shape}, at.Key)
		if view == nil || !view.Synced() {
			continue
		}
		obj, _ := view.Current(at.Key).(object.Object)
		if view.Shared() || obj == nil || obj.GetResourceVersion() == "" ||
			found.Object != nil && found.Object.GetResourceVersion() != obj.GetResourceVersion() {
			return Cached{}
		}
		if found.Object == nil || like == nil || !bases.SameForm(found.Object, like) {
			found = Cached{Object: obj, Whole: view.Transform() == nil && shape != views.Metadata}
		}
	}
	return found
}

// holds reports whether obj is in the address's API version.
func (at Address) holds(obj object.Object) bool {
	form, err := at.client.registry.FormOf(obj, at.client.Scheme())
	return err == nil && form.Kind == at.Kind
}

// copies returns what this process still has of one version, in any form.
func (at Address) copies(s *session, version string) []bases.Copy {
	var cached []bases.Copy
	for _, shape := range [...]views.Shape{views.Typed, views.Unstructured} {
		if view := at.client.registry.View(views.Form{Kind: at.Kind, Shape: shape}, at.Key); view != nil && !view.Shared() {
			for _, obj := range view.Version(at.Key, version) {
				cached = append(cached, bases.Copy{Object: obj, Transform: view.Transform()})
			}
		}
	}
	// The views are asked first, as they hand over what they no longer have.
	found := slices.DeleteFunc(at.client.bases.Find(s.held(at.client), at.id(), version), func(c bases.Copy) bool { return !at.holds(c.Object) })
	found = append(found, cached...)
	if len(found) == 0 {
		return at.withAnswer(nil, version)
	}
	return found
}

// answer returns a version as the server has lately sent it, or the last that it has sent if version is "".
func (at Address) answer(version string) (wire.Body, bool) {
	return at.client.own.Answer(at.key(), at.Kind, version)
}

// withAnswer adds the version as the server has lately sent it, unless found has a whole copy.
func (at Address) withAnswer(found []bases.Copy, version string) []bases.Copy {
	body, known := at.answer(version)
	if !known || version == "" || slices.ContainsFunc(found, func(c bases.Copy) bool { return c.Transform == nil }) {
		return found
	}
	blank, _ := at.client.Scheme().New(at.Kind) // It is nil for a kind with no Go type.
	like, typed := blank.(client.Object)
	if !typed || at.Shape != views.Typed {
		like = &unstructured.Unstructured{}
	}
	if obj, err := decodeLike(like, body); err == nil {
		found = append(found, bases.Copy{Object: obj})
	}
	return found
}
