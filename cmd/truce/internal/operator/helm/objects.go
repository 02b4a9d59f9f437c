package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// ref identifies an object in any version of its API.
type ref struct {
	kind            schema.GroupKind
	namespace, name string
}

func (r ref) String() string {
	return r.kind.Kind + " " + strings.TrimPrefix(r.namespace+"/"+r.name, "/")
}

// target is where the server keeps an object.
type target struct {
	ref
	resource schema.GroupVersionResource
}

// objectClient reads and writes the objects of one release.
type objectClient struct {
	*owner
	client client.Client
	// reader reads the server, never the cache.
	reader    client.Reader
	informers *informers
	secrets   *secrets
	// seen outlives the reconcile.
	seen map[ref]*observation
	// absent are the objects that a check has just found missing, which saves reading them again.
	absent map[ref]bool
}

// locate returns o's place. Its ref is of use even with an error.
func (c *objectClient) locate(o object) (target, error) {
	return c.locateIn(o, o.kind.Version)
}

func (c *objectClient) locateIn(o object, versions ...string) (target, error) {
	at := target{ref: ref{kind: o.kind.GroupKind(), namespace: cmp.Or(o.namespace, c.namespace), name: o.name}}
	mapping, err := c.client.RESTMapper().RESTMapping(at.kind, versions...)
	if err != nil {
		return at, fmt.Errorf("%s: %w", at, err)
	}
	if at.resource = mapping.Resource; mapping.Scope.Name() == meta.RESTScopeNameRoot {
		at.namespace = ""
	}
	return at, nil
}

// locateAnyVersion is locate for an object whose version the server may have dropped.
func (c *objectClient) locateAnyVersion(o object) (target, error) {
	at, err := c.locate(o)
	if meta.IsNoMatchError(err) {
		return c.locateIn(o)
	}
	return at, err
}

// index returns objects by their refs. Of one that is defined twice it has the first, as Helm does.
func (c *objectClient) index(objects []object) (map[ref]object, error) {
	byRef := make(map[ref]object, len(objects))
	for _, o := range slices.Backward(objects) {
		at, err := c.locateAnyVersion(o)
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
		byRef[at.ref] = o
	}
	return byRef, nil
}

// lastForms returns objects without those that a later one defines again.
func (c *objectClient) lastForms(objects []object) []object {
	var kept []object
	later := map[ref]bool{}
	for _, o := range slices.Backward(objects) {
		if at, _ := c.locate(o); !later[at.ref] { // The repair of drift reports an error.
			later[at.ref], kept = true, append(kept, o)
		}
	}
	slices.Reverse(kept)
	return kept
}

// watch returns the informer that shows an object, or nil. It must be there
// before the object is read or written, or it could miss what follows.
func (c *objectClient) watch(ctx context.Context, at target) *informer {
	return c.informers.ofObjects(ctx, at, c.chartName)
}

// get reads an object from the server. It returns nil for one that does not exist.
func (c *objectClient) get(ctx context.Context, at target) (*unstructured.Unstructured, error) {
	live := operator.NewObject(at.kind.WithVersion(at.resource.Version))
	if err := c.reader.Get(ctx, client.ObjectKey{Namespace: at.namespace, Name: at.name}, live); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", at, err)
	}
	return live, nil
}

// change is an object of a manifest, and what the server has in its place.
type change struct {
	object
	at target
	// live is nil if there is nothing.
	live *unstructured.Unstructured
	// previous is the object as it was last written. Its json is nil if it is new to the release.
	previous object
}

// differs reports whether the manifest has the object in another form than was last written.
func (ch change) differs() bool { return !ch.equal(ch.previous) }

// prepare reads what o would replace, and checks that it may.
func (c *objectClient) prepare(ctx context.Context, o object, previous map[ref]object) (change, error) {
	at, err := c.locate(o)
	if err != nil {
		return change{}, err
	}
	c.watch(ctx, at)
	ch := change{object: o, at: at, previous: previous[at.ref]}
	if c.absent[at.ref] {
		return ch, nil
	}
	if ch.live, err = c.get(ctx, at); err != nil {
		return change{}, err
	}
	return ch, c.mayWrite(ch.live, at, ch.previous.json != nil)
}

// write makes a change as Helm does. force replaces an existing object whole.
func (c *objectClient) write(ctx context.Context, ch change, force bool) (err error) {
	obj := c.withHelmMarks(c.owned(ch.object, ch.at))
	switch {
	case ch.live == nil:
		err = c.create(ctx, ch.at, obj)
	case force:
		err = c.replace(ctx, ch.at, obj)
	default:
		if obj, err = c.patch(ctx, ch); err == nil {
			// A patch can leave fields unlike the chart's. operator-sdk's next reconcile restores
			// them, and so does the repair of drift, which also reports it if this fails.
			delete(c.seen, ch.at.ref)
			_ = c.restore(ctx, ch.object, ch.at, obj, patched)
		}
		return err
	}
	if err == nil {
		c.observe(ch.object, ch.at, obj)
	}
	return err
}

// create leaves what was stored in obj.
func (c *objectClient) create(ctx context.Context, at target, obj *unstructured.Unstructured) error {
	obj.SetResourceVersion("")
	if err := c.client.Create(ctx, obj); err != nil {
		return writeError("creating", at, err)
	}
	return c.awaitKind(ctx, obj)
}

// patch sends Helm's patch for a change, unless it is empty, and returns what is then stored.
func (c *objectClient) patch(ctx context.Context, ch change, options ...client.PatchOption) (*unstructured.Unstructured, error) {
	if ch.at.kind == crdKind && !ch.differs() {
		return ch.live, nil // Its patch would only repair drift, and take many times its megabyte to make.
	}
	wanted := c.withHelmMarks(c.owned(ch.object, ch.at))
	previous := wanted
	if ch.previous.json != nil {
		previous = c.owned(ch.previous, ch.at)
	}
	patchType, patch, err := helmPatch(previous, wanted, ch.live)
	if err != nil {
		return nil, rejection{fmt.Errorf("making the patch for %s: %w", ch.at, err)}
	}
	if string(patch) == "{}" {
		return ch.live, nil
	}
	return c.send(ctx, ch.at, client.RawPatch(patchType, patch), options...)
}

// send patches an object, and returns what is then stored.
func (c *objectClient) send(ctx context.Context, at target, patch client.Patch, options ...client.PatchOption) (*unstructured.Unstructured, error) {
	obj := operator.NewObject(at.kind.WithVersion(at.resource.Version))
	obj.SetNamespace(at.namespace)
	obj.SetName(at.name)
	return obj, writeError("patching", at, c.client.Patch(ctx, obj, patch, options...))
}

// replace is Helm's --force. It leaves what was stored in obj.
func (c *objectClient) replace(ctx context.Context, at target, obj *unstructured.Unstructured) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := c.get(ctx, at)
		if err != nil {
			return err
		}
		if live == nil {
			return c.create(ctx, at, obj)
		}
		obj.SetResourceVersion(live.GetResourceVersion())
		return writeError("replacing", at, c.client.Update(ctx, obj, truce.Strict))
	})
}
