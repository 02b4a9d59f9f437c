package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// Newest implements [resolve.Adapter].
func (w *write) Newest(ctx context.Context) (object.Map, error) {
	body, err := w.at.read(ctx, readForConflict)
	if err != nil {
		if !apierrors.IsNotFound(err) {
			log.FromContext(ctx).V(1).Info("Could not read the other side of a conflict", "kind", w.at.kindName(), "object", w.at.Key, "error", err)
		}
		return nil, err
	}
	return w.content(body)
}

// content decodes a stored object. It is untyped where it can be, so that fields which the Go type lacks are seen too.
func (w *write) content(body wire.Body) (object.Map, error) {
	if !body.Protobuf || !w.at.protobuf {
		return body.Content()
	}
	obj, err := decodeLike(w.obj, body)
	if err != nil {
		return nil, err
	}
	return object.ToMap(obj)
}

// HasStatus implements [resolve.Adapter].
func (w *write) HasStatus(ctx context.Context) (bool, error) { return w.at.HasStatus(ctx) }

// OwnWrites implements [resolve.Adapter].
func (w *write) OwnWrites(ctx context.Context, wait bool) resolve.OwnWrites {
	own := w.at.client.own
	if wait {
		own.Wait(ctx, w.at.key())
	}
	if !w.isUpdate() {
		return resolve.OwnWrites{}
	}
	return resolve.OwnWrites{PastWrites: w.at.pastWrites(ctx, w.session, w.obj, own.Since(w.at.key(), w.lock), wait)}
}

// Versions implements [resolve.Adapter].
func (w *write) Versions(ctx context.Context, search resolve.Search) (resolve.Versions, merge.Rule) {
	base := w.findBase(ctx, search)
	if base.Object == nil {
		return resolve.Versions{}, merge.NoBase
	}
	versions := resolve.Versions{Base: contentOrNil(base.Object), Transformed: base.Transform != nil}
	versions.View = func(stored object.Map) (seen, whole object.Map, err error) {
		obj, err := object.FromMap(base.Object, stored)
		if err == nil {
			seen, err = object.ToMap(obj)
		}
		if err != nil {
			return nil, nil, err
		}
		if whole = object.Fill(stored, seen); base.Transform != nil {
			seen, err = throughTransform(obj, base.Transform)
		}
		return seen, whole, err
	}
	if w.isUpdate() {
		versions.Ours = w.sentContent()
		versions.LeftScope = func(stored object.Map) bool {
			return w.at.client.registry.Left(w.at.Resource.GroupResource(), w.at.Key, versions.Base, stored)
		}
	}
	if versions.Base == nil || w.isUpdate() && versions.Ours == nil {
		return resolve.Versions{}, merge.NoBase
	}
	return versions, ""
}

// sentContent returns the caller's object as the server gets it, or nil.
func (w *write) sentContent() object.Map {
	if !w.at.protobuf {
		return contentOrNil(w.obj)
	}
	sent, err := object.ThroughProtobuf(w.obj)
	if err != nil {
		return nil
	}
	return contentOrNil(sent)
}

// findBase returns the version that the write began from, as its caller saw it.
func (w *write) findBase(ctx context.Context, search resolve.Search) bases.Copy {
	version, held := cmp.Or(w.lock, w.read), w.obj
	if from := computedFrom(w.patch); from != nil && from.GetResourceVersion() != "" {
		version, held = from.GetResourceVersion(), from
	}
	found := w.at.withAnswer(w.at.copies(w.session, version), version)
	chosen, certain := bases.Choose(found, held)
	switch {
	case certain, chosen.Object != nil && survives(held, chosen.Transform):
		return chosen
	case len(found) > 0 && w.verb == wire.Patch:
		// Patch helpers convert what was read, and only a patch's lists are compared.
		return found[0]
	case !search.Server:
		return bases.Copy{}
	}
	body, ok := w.at.client.live.Version(ctx, w.at.query(readForBase), version, search.Newest)
	if !ok {
		return bases.Copy{}
	}
	obj, err := decodeLike(w.obj, body)
	if err != nil {
		return bases.Copy{}
	}
	w.at.client.bases.Keep(w.session.held(w.at.client), w.at.id(), obj)
	return bases.Copy{Object: obj}
}

// earlierVersion returns a version that the reconcile has held, or nil.
func (w *write) earlierVersion(version string) object.Map {
	var chosen bases.Copy
	for _, c := range w.at.copies(w.session, version) {
		// Where there is a transform, the caller most likely read through it.
		if bases.SameForm(c.Object, w.obj) && (chosen.Object == nil || c.Transform != nil) {
			chosen = c
		}
	}
	if chosen.Object == nil {
		return nil
	}
	// It must show no more and no less than the base that it is compared with.
	base, _ := bases.Choose(w.at.copies(w.session, w.lock), w.obj)
	switch {
	case base.Transform != nil && chosen.Transform == nil:
		content, _ := throughTransform(object.Clone(chosen.Object), base.Transform)
		return content
	case base.Transform == nil && chosen.Transform != nil:
		return nil
	}
	return contentOrNil(chosen.Object)
}

// mergedObject returns content in the caller's Go type if that loses nothing, as
// wrappers may expect the type.
func (w *write) mergedObject(content object.Map) client.Object {
	if typed, err := object.FromMap(w.obj, content); err == nil && (w.at.protobuf || object.Covers(contentOrNil(typed), content)) {
		return typed
	}
	return &unstructured.Unstructured{Object: content}
}

// survives reports whether obj holds nothing that transform would take away.
func survives(obj client.Object, transform toolscache.TransformFunc) bool {
	whole := contentOrNil(obj)
	// DeepCopy would panic on an int in an unstructured object, which Update takes.
	copied, err := object.FromMap(obj, whole)
	if whole == nil || err != nil {
		return false
	}
	seen, err := throughTransform(copied, transform)
	return err == nil && object.Covers(seen, whole)
}

// throughTransform returns obj, which it may change, as the cache would show it.
func throughTransform(obj object.Object, transform toolscache.TransformFunc) (object.Map, error) {
	result, err := transform(obj)
	seen, ok := result.(object.Object)
	if err != nil || !ok {
		return nil, errors.Join(errors.New("the cache transform failed"), err)
	}
	return object.ToMap(seen)
}

func contentOrNil(obj object.Object) object.Map {
	content, _ := object.ToMap(obj) // Callers treat nil as not known.
	return content
}

func decodeLike(like client.Object, body wire.Body) (client.Object, error) {
	obj := object.EmptyLike(like)
	if body.Into(obj) != nil {
		return nil, fmt.Errorf("the stored object does not fit %T", like)
	}
	obj.GetObjectKind().SetGroupVersionKind(body.Kind)
	return obj, nil
}
