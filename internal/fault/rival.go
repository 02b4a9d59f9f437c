package fault

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// An Item is something of its own that a [Rival] puts on another program's object.
type Item string

// The items.
const (
	Finalizer  Item = "finalizer"
	Condition  Item = "condition"
	Label      Item = "label"
	Annotation Item = "annotation"
)

// Path returns the list or map that holds the item.
func (i Item) Path() object.Path {
	if i == Condition {
		return object.Path{"status", "conditions"}
	}
	return object.Path{"metadata", string(i) + "s"}
}

// A Rival is a well-behaved other writer: it changes only its own items, under a lock.
type Rival struct {
	Client dynamic.Interface
	// Manager is its field manager, and Key the name of each of its items.
	Manager, Key string
}

// Add puts the item on the target's object, and returns what was stored: a schema may have
// pruned the item. value is that of a label or an annotation.
func (r Rival) Add(ctx context.Context, target wire.Target, item Item, value string) (*unstructured.Unstructured, error) {
	return r.set(ctx, target, item, map[Item]any{
		Finalizer: r.Key, Label: value, Annotation: value,
		Condition: object.Map{
			"type": r.Key, "status": "True", "reason": "Rival", "message": "Set by another writer.",
			"lastTransitionTime": time.Now().UTC().Format(time.RFC3339),
		},
	}[item])
}

// Remove undoes Add.
func (r Rival) Remove(ctx context.Context, target wire.Target, item Item) (*unstructured.Unstructured, error) {
	return r.set(ctx, target, item, nil)
}

// Has reports whether obj has the rival's item.
func (r Rival) Has(obj *unstructured.Unstructured, item Item) bool {
	switch holder, _, _ := unstructured.NestedFieldNoCopy(obj.Object, item.Path()...); holder := holder.(type) {
	case object.Map:
		return holder[r.Key] != nil
	case []any:
		return slices.ContainsFunc(holder, r.owns(item))
	}
	return false
}

func (r Rival) owns(item Item) func(any) bool {
	return func(entry any) bool { return object.ListAt(item.Path()).Key(entry) == r.Key }
}

// set removes the item if entry is nil.
func (r Rival) set(ctx context.Context, target wire.Target, item Item, entry any) (stored *unstructured.Unstructured, err error) {
	objects := r.Client.Resource(target.Resource).Namespace(target.Namespace)
	var subresource []string
	if item == Condition && target.Subresource == "status" {
		subresource = []string{"status"}
	}
	err = retry.RetryOnConflict(wait.Backoff{Steps: 100, Duration: time.Millisecond, Jitter: 5}, func() error {
		patch, path := &unstructured.Unstructured{Object: object.Map{}}, item.Path()
		var holder any = object.Map{r.Key: entry}
		if object.ListAt(path) != object.NotKeyed {
			current, err := objects.Get(ctx, target.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			list, _, _ := unstructured.NestedSlice(current.Object, path...)
			if list = slices.DeleteFunc(list, r.owns(item)); entry != nil {
				// In front, where it also moves the items that a JSON patch names by position.
				list = slices.Insert(list, 0, entry)
			}
			holder = list
			patch.SetResourceVersion(current.GetResourceVersion())
		}
		if err := unstructured.SetNestedField(patch.Object, holder, path...); err != nil {
			return err
		}
		body, err := json.Marshal(patch.Object)
		if err == nil {
			stored, err = objects.Patch(ctx, target.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: r.Manager}, subresource...)
		}
		return err
	})
	return stored, err
}
