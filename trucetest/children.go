package trucetest

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/safe"
)

// NoDuplicateChildren fails the test if, at any moment from now to its end, the
// namespace holds two objects of child's kind with the same generateName,
// controller owner and labels. A duplicate that the operator later removes
// counts; one that is already being deleted does not.
func (e *Env) NoDuplicateChildren(child client.Object) {
	e.t.Helper()
	kind, err := e.Client.GroupVersionKindFor(child)
	e.check(err)
	c := &census{env: e, kind: kind}
	e.check(c.list(e.t.Context()))

	ctx, stop := context.WithCancel(e.t.Context())
	var watching sync.WaitGroup
	watching.Go(func() { c.follow(ctx) })
	e.t.Cleanup(func() {
		e.t.Helper()
		stop()
		watching.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), e.Timeout)
		defer cancel()
		// The watch may have been behind.
		if err := c.list(ctx); err != nil {
			e.t.Errorf("trucetest: look for duplicate children: %v", err)
		}
		if c.duplicates != "" {
			e.t.Errorf("trucetest: duplicate children: %s\n%s", c.duplicates, e.timeline())
		}
	})
}

// A census follows the objects of one kind. One goroutine uses it at a time.
type census struct {
	env  *Env
	kind schema.GroupVersionKind
	// roles has the live objects with a generateName, by name.
	roles map[string]role
	// version is that of the last list.
	version string
	// duplicates describes the first pair that was seen.
	duplicates string
}

// A role is what two children must share to be duplicates.
type role struct{ generateName, owner, labels string }

func (c *census) newList() *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(c.kind.GroupVersion().WithKind(c.kind.Kind + "List"))
	return list
}

func (c *census) list(ctx context.Context) error {
	list := c.newList()
	if err := c.env.Client.List(ctx, list, client.InNamespace(c.env.Namespace)); err != nil {
		return err
	}
	c.roles, c.version = map[string]role{}, list.ResourceVersion
	for i := range list.Items {
		c.observe(&list.Items[i], false)
	}
	return nil
}

// follow outlasts restarts of the server, which end a watch.
func (c *census) follow(ctx context.Context) {
	for {
		_ = c.watch(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
			_ = c.list(ctx)
		}
	}
}

func (c *census) watch(ctx context.Context) error {
	w, err := c.env.Client.Watch(ctx, c.newList(), client.InNamespace(c.env.Namespace),
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: c.version}})
	if err != nil {
		return err
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		if obj, ok := event.Object.(*metav1.PartialObjectMetadata); ok {
			c.observe(obj, event.Type == watch.Deleted)
		}
	}
	return nil
}

func (c *census) observe(obj *metav1.PartialObjectMetadata, deleted bool) {
	delete(c.roles, obj.Name)
	if deleted || obj.DeletionTimestamp != nil || obj.GenerateName == "" {
		return
	}
	r := role{generateName: obj.GenerateName, labels: labels.Set(obj.Labels).String()}
	if owner := metav1.GetControllerOf(obj); owner != nil {
		r.owner = string(owner.UID)
	}
	for name, other := range c.roles {
		if other == r && c.duplicates == "" {
			c.duplicates = fmt.Sprintf("%s %s and %s", c.kind.Kind, safe.Text(name), safe.Text(obj.Name))
		}
	}
	c.roles[obj.Name] = r
}
