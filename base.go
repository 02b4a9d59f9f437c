package truce

import (
	"context"
	"errors"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
)

// base is the version that a write began from, as its caller saw it.
type base struct {
	content object.Map
	// transform is the cache's, if the caller read through one.
	transform toolscache.TransformFunc
}

// findBase returns the base of w. If it is not at hand and ask is set, the server is asked.
func (c *truceClient) findBase(ctx context.Context, w write, ask bool) (base, bool) {
	found := c.shelf.Find(w.obj)
	if s := sessionOf(ctx); s != nil {
		// What this reconcile read says more than what another did.
		if own := s.desk.Find(w.obj); len(own) > 0 {
			found = own
		}
	}
	if current := c.inView(w.obj); current.Object != nil && current.Transform() == nil && len(found) == 0 {
		found = append(found, current)
	}
	chosen, certain := bases.Choose(found, w.obj)
	obj, transform := client.Object(chosen.Object), chosen.Transform()
	if obj == nil || !certain && !survives(w.obj, transform) {
		if !ask {
			return base{}, false
		}
		stored := c.live.version(ctx, w.at, w.obj.GetResourceVersion())
		if stored == nil {
			return base{}, false
		}
		var err error
		if obj, err = decodeLike(w.obj, stored.Object); err != nil {
			return base{}, false
		}
		transform = nil
	}
	content, err := object.Normalize(obj)
	return base{content: content, transform: transform}, err == nil
}

// anyCopy returns some copy of the version that obj has, looking first where that is cheap.
func (c *truceClient) anyCopy(ctx context.Context, obj client.Object) client.Object {
	if current := c.inView(obj); current.Object != nil {
		return current.Object
	}
	if latest := c.latestCopy(ctx, obj); latest != nil && latest.GetResourceVersion() == obj.GetResourceVersion() {
		return latest
	}
	var found []bases.Copy
	if s := sessionOf(ctx); s != nil {
		found = s.desk.Find(obj)
	}
	if len(found) == 0 {
		found = c.shelf.Find(obj)
	}
	if len(found) == 0 {
		return nil
	}
	return found[0].Object
}

// latestCopy returns the whole copy of like's object that was last read live or written.
func (c *truceClient) latestCopy(ctx context.Context, like client.Object) client.Object {
	if s := sessionOf(ctx); s != nil {
		if latest := s.desk.Latest(like); latest != nil {
			return latest
		}
	}
	return c.shelf.Latest(like)
}

// inView returns the cache's copy of obj, if that has obj's version.
func (c *truceClient) inView(obj client.Object) bases.Copy {
	form, _ := c.updatable(obj)
	key := client.ObjectKeyFromObject(obj)
	if view := c.registry.View(form, key); view != nil {
		if current, ok := view.Lookup(key).(client.Object); ok && current.GetResourceVersion() == obj.GetResourceVersion() {
			return bases.Copy{Object: current, Source: view}
		}
	}
	return bases.Copy{}
}

// survives reports whether obj holds nothing that transform would take away.
func survives(obj client.Object, transform toolscache.TransformFunc) bool {
	whole, err := object.Normalize(obj)
	if err != nil {
		return false
	}
	// DeepCopy would panic on an int in an unstructured object, which Update takes.
	copied, err := decodeLike(obj, whole)
	if err != nil {
		return false
	}
	seen, err := throughTransform(copied, transform)
	return err == nil && object.Covers(seen, whole)
}

// throughTransform returns obj, which it may change, as the cache would show it.
func throughTransform(obj client.Object, transform toolscache.TransformFunc) (object.Map, error) {
	if transform == nil {
		return object.Normalize(obj)
	}
	seen, err := transform(obj)
	if err != nil || seen == nil {
		return nil, errors.Join(errors.New("the cache transform failed"), err)
	}
	return object.Normalize(seen)
}
