package views

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// answered takes a successful response into the views.
func (e *Exchange) answered(views []*View) {
	e.Name = e.KeyOf(e.Answer).Name
	for _, v := range views {
		switch {
		case !v.scope.MayHold(e.key()):
		case e.contradicts(v, e.Answer.Version):
			e.invalidate(v, overlay.Invalidation{})
			signal(v.suspect)
		case !e.put(v):
			e.invalidate(v, e.invalidation(v))
		}
	}
}

// put reports whether the answer was enough to tell what v is to show.
func (e *Exchange) put(v *View) bool {
	removed := e.Answer.Deletes() || e.Verb == wire.Delete && !e.Answer.Deleting
	if e.Name == "" || removed {
		return false
	}
	received := e.item(v)
	if received == nil {
		return false
	}
	holds, known := v.scope.Holds(received, func() map[string]any { return e.content(v, received) })
	if inShard, _ := v.scope.InShard(received); !known || !inShard && !v.outsideShard(received) {
		return false
	}
	var object metav1.Object
	if holds {
		var err error
		if object, err = v.transformed(received); err != nil {
			return false
		}
		if object.GetResourceVersion() != e.Answer.Version {
			// An entry could not be compared with the store's copy, and would hide later changes.
			v.warnOfVersions.Do(func() {
				v.logger.Info("Reads of this kind may not show this process's writes: the cache transform drops or changes resourceVersion", "kind", v.label().String())
			})
			return false
		}
	}
	v.progress.saw(e.Answer.Version, e.started)
	v.overlay.Put(e.key(), object, e.Answer.Version, e.started)
	signal(v.wake)
	return true
}

// invalidation says how to tell, without a request, that v's store has the effect of the write.
func (e *Exchange) invalidation(v *View) overlay.Invalidation {
	switch {
	case e.Name == "" || e.Verb == wire.Create && e.Subresource != "":
		return overlay.Invalidation{}
	case e.Verb != wire.Delete && !e.Answer.Deletes():
		return overlay.Invalidation{Until: e.Answer.Version}
	case e.Answer.UID != "":
		return overlay.Invalidation{Until: e.Answer.Version, Gone: e.Answer.UID, Filtered: v.scope.Filtered()}
	case e.deleted != nil && e.deleted.GetUID() != "" && e.deleted.GetUID() == e.Answer.DeletedUID():
		return overlay.Invalidation{Until: e.deleted.GetResourceVersion(), Gone: e.deleted.GetUID(), Filtered: v.scope.Filtered()}
	}
	return overlay.Invalidation{}
}

func (e *Exchange) invalidateAll(views []*View) {
	for _, v := range views {
		if v.scope.MayHold(e.key()) {
			e.invalidate(v, overlay.Invalidation{})
		}
	}
}

// invalidateUnless keeps a view from contradicting the server, which has just said whether the object
// exists. A 404 may be about a subresource, so the key is only invalidated.
func (e *Exchange) invalidateUnless(views []*View, exists bool) {
	for _, v := range views {
		if e.Name != "" && v.scope.MayHold(e.key()) && (v.Lookup(e.key()) != nil) != exists {
			e.invalidate(v, overlay.Invalidation{})
		}
	}
}

func (e *Exchange) invalidate(v *View, d overlay.Invalidation) {
	v.unservedAt.Store(nil)
	v.progress.saw(d.Until, e.started)
	d.Started, d.Ended = e.started, e.ended
	v.overlay.Invalidate(e.key(), d)
	signal(v.wake)
}

// Learn takes an object into the views of its resource. It was read from the server
// by a request sent at started. An empty body means that there was none.
func (r *Registry) Learn(resource schema.GroupVersionResource, key overlay.Key, body wire.Body, started overlay.Seq) {
	e := &Exchange{Target: wire.Target{Verb: wire.Get, Resource: resource, Namespace: key.Namespace, Name: key.Name}, Answer: body, started: started, ended: r.Now()}
	if views := r.writing(resource.GroupResource(), key.Namespace); body.Size() == 0 {
		e.invalidateUnless(views, false)
	} else if len(views) > 0 {
		e.answered(views)
	}
}

// Invalidate tells the views of a write that did not pass the transport.
func (r *Registry) Invalidate(resource schema.GroupVersionResource, scope overlay.Key) {
	now := r.Now()
	e := &Exchange{Target: wire.Target{Namespace: scope.Namespace, Name: scope.Name}, started: now, ended: now}
	e.invalidateAll(r.writing(resource.GroupResource(), scope.Namespace))
}
