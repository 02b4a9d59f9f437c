package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
)

// resetLimit is reached only if something keeps making objects while the command is not running.
const resetLimit = time.Minute

// takeBaseline first lets Kubernetes' controllers finish with the set-up.
func (c *cluster) takeBaseline(ctx context.Context) error {
	for idle, seen := time.Duration(0), 0; idle < briefQuiet; idle += tick {
		if err := c.awaitTick(ctx); err != nil {
			return err
		}
		if changes, behind := c.observer.progress(); changes != seen || behind || c.lacksServiceAccount() {
			idle, seen = 0, changes
		}
	}
	c.baseline = c.observer.snapshot().live
	maps.DeleteFunc(c.baseline, func(_ key, obj *unstructured.Unstructured) bool { return isDerived(obj) })
	return nil
}

func (c *cluster) lacksServiceAccount() bool {
	live := c.observer.snapshot().live
	for k := range live {
		if k.resource == namespaces.GroupResource() && live[key{schema.GroupResource{Resource: "serviceaccounts"}, k.name, "default"}] == nil {
			return true
		}
	}
	return false
}

// reset brings the cluster back to its baseline. It works in passes, until one finds nothing
// to do, because the controllers go on acting on what the last run left.
func (c *cluster) reset(ctx context.Context) error {
	var problem error
	for waited := time.Duration(0); waited < resetLimit; waited += tick {
		seen, behind := c.observer.progress()
		done, err := c.resetPass(ctx)
		problem = err
		if err := c.awaitTick(ctx); err != nil {
			return err
		}
		if changes, _ := c.observer.progress(); done && !behind && changes == seen {
			c.observer.forgetHistory()
			return nil
		}
	}
	return errors.Join(errors.New("the cluster could not be emptied for the next run"), problem)
}

func (c *cluster) resetPass(ctx context.Context) (done bool, err error) {
	live := c.observer.snapshot().live
	exists, occupied := map[types.UID]bool{}, map[string]bool{}
	for k, obj := range live {
		exists[obj.GetUID()], occupied[k.namespace] = true, true
	}
	var results []error
	for k, obj := range live {
		switch base := c.baseline[k]; {
		case base == obj, k.resource == crds.GroupResource(), base != nil && isLease(k.resource, obj):
		case isDerived(obj) && slices.ContainsFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return exists[owner.UID] }):
		case base == nil || obj.GetDeletionTimestamp() != nil:
			results = append(results, c.purge(ctx, k, obj, occupied[k.name]))
		case !maps.EqualFunc(fieldsOf(base, nil, nil), fieldsOf(obj, nil, nil), sameField):
			if err := c.restore(ctx, k, base); err != nil {
				// A field may be immutable. The next pass then creates the object anew.
				results = append(results, err, c.purge(ctx, k, obj, occupied[k.name]))
			}
			results = append(results, nil)
		}
	}
	for k, base := range c.baseline {
		if live[k] == nil {
			results = append(results, c.createAgain(ctx, k, base))
		}
	}
	return len(results) == 0, errors.Join(results...)
}

func (c *cluster) objects(k key) dynamic.ResourceInterface {
	r, _ := c.observer.resource(k.resource)
	return c.client.Resource(r.GroupVersionResource).Namespace(k.namespace)
}

// purge deletes an object whatever holds it back. A Namespace goes only once it is not
// occupied, as the server lets nobody take the finalizers off what is left in one that has gone.
func (c *cluster) purge(ctx context.Context, k key, obj *unstructured.Unstructured, occupied bool) (err error) {
	objects := c.objects(k)
	if len(obj.GetFinalizers()) > 0 {
		_, err = objects.Patch(ctx, k.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	if k.resource == namespaces.GroupResource() && obj.GetDeletionTimestamp() != nil && !occupied {
		obj = obj.DeepCopy()
		delete(obj.Object, "spec")
		_, err = objects.Update(ctx, obj, metav1.UpdateOptions{}, "finalize")
	}
	err = errors.Join(err, objects.Delete(ctx, k.name, metav1.DeleteOptions{
		GracePeriodSeconds: ptr.To[int64](0), PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
		Preconditions: metav1.NewUIDPreconditions(string(obj.GetUID())),
	}))
	if err != nil {
		return fmt.Errorf("deleting %s %s: %w", obj.GetKind(), k.name, err)
	}
	return nil
}

func (c *cluster) restore(ctx context.Context, k key, base *unstructured.Unstructured) error {
	objects, obj := c.objects(k), base.DeepCopy()
	current, err := objects.Get(ctx, k.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	obj.SetUID(current.GetUID())
	obj.SetResourceVersion(current.GetResourceVersion())
	if current, err = objects.Update(ctx, obj, metav1.UpdateOptions{}); err != nil {
		return err
	}
	obj.SetResourceVersion(current.GetResourceVersion())
	// Many kinds have no status to write, and the next pass sees whether this one needed it.
	if stored, err := objects.UpdateStatus(ctx, obj, metav1.UpdateOptions{}); err == nil {
		current = stored
	}
	c.observer.expect(k.resource, current.GetResourceVersion())
	return nil
}

func (c *cluster) createAgain(ctx context.Context, k key, base *unstructured.Unstructured) error {
	obj := base.DeepCopy()
	forgetServerFields(obj)
	stored, err := c.objects(k).Create(ctx, obj, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating %s %s again: %w", obj.GetKind(), k.name, err)
	}
	c.observer.expect(k.resource, stored.GetResourceVersion())
	return nil
}

// clearLeases spares a command that starts again the wait for its predecessor's Lease.
func (c *cluster) clearLeases(ctx context.Context) error {
	for behind := true; behind; _, behind = c.observer.progress() {
		if err := c.awaitTick(ctx); err != nil {
			return err
		}
	}
	for k, obj := range c.observer.snapshot().live {
		if isLease(k.resource, obj) && c.baseline[k] == nil && len(obj.GetOwnerReferences()) == 0 {
			if err := c.purge(ctx, k, obj, false); err != nil {
				return err
			}
		}
	}
	return nil
}
