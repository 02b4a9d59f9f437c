package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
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

// rejection is a failure that trying again would meet again.
type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

// isRejection tells a release that cannot work from a server that is not working.
func isRejection(err error) bool {
	if errors.As(err, &storageError{}) {
		return false
	}
	return errors.As(err, &rejection{}) || meta.IsNoMatchError(err) ||
		isInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) ||
		apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsMethodNotSupported(err)
}

func isInvalid(err error) bool {
	// An apply that does not fit the schema is answered with a 500.
	return apierrors.IsInvalid(err) || apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed to create typed patch object")
}

// locate returns o's place. Its ref is of use even with an error.
func (p *pass) locate(o object) (target, error) {
	return p.locateIn(o, o.kind.Version)
}

func (p *pass) locateIn(o object, versions ...string) (target, error) {
	at := target{ref: ref{kind: o.kind.GroupKind(), namespace: o.namespace, name: o.name}}
	if at.namespace == "" {
		at.namespace = p.namespace
	}
	mapping, err := p.client.RESTMapper().RESTMapping(at.kind, versions...)
	if err != nil {
		return at, fmt.Errorf("%s: %w", at, err)
	}
	if at.resource = mapping.Resource; mapping.Scope.Name() == meta.RESTScopeNameRoot {
		at.namespace = ""
	}
	return at, nil
}

// locateAnyVersion is locate for an object whose version the server may have dropped.
func (p *pass) locateAnyVersion(o object) (target, error) {
	at, err := p.locate(o)
	if meta.IsNoMatchError(err) {
		return p.locateIn(o)
	}
	return at, err
}

// index returns objects by their refs.
func (p *pass) index(objects []object) (map[ref]object, error) {
	byRef := make(map[ref]object, len(objects))
	for _, o := range objects {
		at, err := p.locateAnyVersion(o)
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
		byRef[at.ref] = o
	}
	return byRef, nil
}

// get reads an object from the server. It returns nil for one that does not exist.
func (p *pass) get(ctx context.Context, at target) (*unstructured.Unstructured, error) {
	live := operator.NewObject(at.kind.WithVersion(at.resource.Version))
	if err := p.reader.Get(ctx, client.ObjectKey{Namespace: at.namespace, Name: at.name}, live); apierrors.IsNotFound(err) {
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
	// deployed is the deployed revision's form of the object. Its json is nil if it has none.
	deployed object
}

// prepare reads what o would replace, and checks that it may.
func (p *pass) prepare(ctx context.Context, o object, deployed map[ref]object) (change, error) {
	at, err := p.locate(o)
	if err != nil {
		return change{}, err
	}
	p.mirrors.ofObjects(ctx, at, p.chartName) // It must be there before the write, or it could miss what follows.
	c := change{object: o, at: at, deployed: deployed[at.ref]}
	if c.live, err = p.get(ctx, at); err != nil {
		return change{}, err
	}
	return c, p.mayWrite(c.live, at, c.deployed.json != nil)
}

// apply sets the fields that the chart sets, whoever owns them, and removes those that it no longer does.
func (p *pass) apply(ctx context.Context, c change, options ...client.PatchOption) error {
	if err := p.inherit(ctx, c); err != nil {
		return fmt.Errorf("taking over the fields of %s: %w", c.at, err)
	}
	obj := p.marked(c.object, c.at)
	dropShadowedEnv(obj.Object)
	dryRun := slices.Contains(options, client.PatchOption(client.DryRunAll))
	options = append(options, client.FieldOwner(operator.FieldManager))
	if turnsToRecreate(c.live, obj) {
		// An apply cannot remove the default rollingUpdate, which no manager owns and Recreate forbids.
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`))
		if err := p.client.Patch(ctx, c.live.DeepCopy(), patch, options...); err != nil {
			return fmt.Errorf("changing the strategy of %s: %w", c.at, err)
		}
		if dryRun {
			return nil
		}
	}
	options = append(options, client.ForceOwnership)
	if err := p.client.Patch(ctx, obj, client.RawPatch(types.ApplyPatchType, toJSON(obj.Object)), options...); err != nil {
		return fmt.Errorf("applying %s: %w", c.at, err)
	}
	if dryRun {
		return nil
	}
	p.sight(c.object, c.at, obj)
	if c.at.kind == crdKind && c.live == nil {
		return p.awaitKind(ctx, obj)
	}
	return nil
}

// turnsToRecreate reports whether wanted ends a Deployment's rolling updates. live can be nil.
func turnsToRecreate(live, wanted *unstructured.Unstructured) bool {
	strategy := func(obj *unstructured.Unstructured) string {
		name, _, _ := unstructured.NestedString(obj.Object, "spec", "strategy", "type")
		return name
	}
	return live != nil && wanted.GroupVersionKind().GroupKind() == schema.GroupKind{Group: "apps", Kind: "Deployment"} &&
		strategy(live) == "RollingUpdate" && strategy(wanted) == "Recreate"
}

// replace is Helm's --force: the object becomes the chart's form of it, and nothing else.
func (p *pass) replace(ctx context.Context, c change) error {
	if c.live == nil {
		return p.apply(ctx, c)
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := p.get(ctx, c.at)
		if err != nil {
			return err
		}
		if live == nil {
			return p.apply(ctx, change{object: c.object, at: c.at})
		}
		obj := p.marked(c.object, c.at)
		obj.SetResourceVersion(live.GetResourceVersion())
		if err = p.client.Update(ctx, obj, truce.Strict); err == nil {
			p.sight(c.object, c.at, obj)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("replacing %s: %w", c.at, err)
	}
	return nil
}

func (p *pass) delete(ctx context.Context, live *unstructured.Unstructured, at target) error {
	if live.GetDeletionTimestamp() != nil {
		return nil
	}
	err := p.client.Delete(ctx, live, client.Preconditions{UID: new(live.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", at, err)
	}
	return nil
}

// prune deletes objects, last first, except those that spare names, that are
// marked to be kept or that are not the release's. It returns the ones it found.
func (p *pass) prune(ctx context.Context, objects, spare []object) (found []target, err error) {
	done, err := p.index(spare)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, o := range slices.Backward(objects) {
		at, err := p.locateAnyVersion(o)
		if _, skip := done[at.ref]; skip || meta.IsNoMatchError(err) {
			continue
		}
		done[at.ref] = o
		delete(p.seen, at.ref)
		var live *unstructured.Unstructured
		if err == nil && !isKept(o.content()) {
			// A hook is read before it is created, so one that may not be read was never made.
			if live, err = p.get(ctx, at); apierrors.IsForbidden(err) && hookEvents(o) != "" {
				continue
			}
		}
		if live != nil && p.inRelease(live) && !isKept(live) {
			found = append(found, at)
			err = p.delete(ctx, live, at)
		}
		failures = append(failures, err)
	}
	return found, errors.Join(failures...)
}
