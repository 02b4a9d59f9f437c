package helm

import (
	"context"
	"crypto/sha256"
	"maps"
	"reflect"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// observation is a version of an object that was as the chart wants it.
type observation struct {
	wanted  [sha256.Size]byte
	version string
	// body digests all but metadata and status, with the server's defaults and spellings.
	body   [sha256.Size]byte
	health kstatus.Status
	why    string

	repairs backoff
}

func (c *objectClient) observe(o object, at target, live *unstructured.Unstructured) {
	s := &observation{wanted: sha256.Sum256(o.json), version: live.GetResourceVersion(), body: bodyDigest(live)}
	if result, err := kstatus.Compute(live); err == nil {
		s.health, s.why = result.Status, result.Message
	} else {
		s.health, s.why = kstatus.UnknownStatus, err.Error()
	}
	c.seen[at.ref] = s
}

func bodyDigest(obj *unstructured.Unstructured) [sha256.Size]byte {
	body := maps.Clone(obj.Object)
	delete(body, "metadata")
	delete(body, "status")
	return sha256.Sum256(toJSON(body))
}

// repair brings back an object that has been changed or deleted. While its informer shows no change, it sends no request.
func (c *objectClient) repair(ctx context.Context, o object, at target) error {
	last, when := c.seen[at.ref], edited
	if last == nil || last.wanted != sha256.Sum256(o.json) {
		last, when = nil, firstSeen
	}
	if informer := c.watch(ctx, at); informer != nil {
		if last != nil && informer.behind(last.version) {
			return nil
		}
		var data []byte
		cached := informer.find(at.ref)
		if cached != nil {
			if data = cached.take(); last != nil && cached.ResourceVersion == last.version {
				return nil
			}
		}
		if data != nil {
			if live := fromJSON(data); c.repaired(o, at, live, when) == nil {
				c.observe(o, at, live)
				return nil
			}
		}
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		ch, err := c.prepare(ctx, o, map[ref]object{at.ref: o})
		switch {
		case err != nil:
			return err
		case ch.live == nil:
			return c.write(ctx, ch, false)
		case last != nil && last.version == ch.live.GetResourceVersion():
			return nil
		}
		return c.restore(ctx, o, at, ch.live, when)
	})
}

// restore patches live, if it has drifted and is still the newest version.
func (c *objectClient) restore(ctx context.Context, o object, at target, live *unstructured.Unstructured, when occasion) (err error) {
	if repaired := c.repaired(o, at, live, when); repaired != nil {
		log.FromContext(ctx).V(1).Info("Restoring an object that has changed", "object", at.String())
		// Unlike a merge patch, this keeps nulls. The resourceVersion in metadata is its lock.
		var patch []map[string]any
		for key, value := range repaired.Object {
			if key == "metadata" || !reflect.DeepEqual(value, live.Object[key]) {
				patch = append(patch, map[string]any{"op": "add", "path": "/" + key, "value": value})
			}
		}
		if live, err = c.send(ctx, at, client.RawPatch(types.JSONPatchType, toJSON(patch))); err != nil {
			return err
		}
	}
	c.observe(o, at, live)
	return nil
}

// repaired returns live with the chart's fields put back, or nil if it has them all.
func (c *objectClient) repaired(o object, at target, live *unstructured.Unstructured, when occasion) *unstructured.Unstructured {
	wanted := c.owned(o, at)
	foldStringData(wanted)
	if wanted.GetKind() == "ClusterRole" && wanted.Object["aggregationRule"] != nil {
		delete(wanted.Object, "rules") // They are the aggregation controller's.
	}
	// operator-sdk does not keep Helm's own marks, so an object that lacks only them is left alone.
	unstructured.RemoveNestedField(wanted.Object, "metadata", "labels", managedByLabel)
	for _, field := range []string{"uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"} {
		unstructured.RemoveNestedField(wanted.Object, "metadata", field)
	}
	delete(wanted.Object, "status")
	if when == edited && c.seen[at.ref].body == bodyDigest(live) {
		wanted.Object = map[string]any{"metadata": wanted.Object["metadata"]}
	}
	result, changed := overlay(live, wanted, when)
	if !changed {
		return nil
	}
	return c.withHelmMarks((&unstructured.Unstructured{Object: result}).DeepCopy())
}
