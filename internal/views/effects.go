package views

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// write is one request, on its way into the overlays.
type write struct {
	wire.Target
	started, ended overlay.Seq
	// prior is a copy of the object from before a delete, if a view had one.
	prior metav1.Object
	// known is what the views knew before any other write.
	known []knownVersions
}

func (w *write) key() overlay.Key { return overlay.Key{Namespace: w.Namespace, Name: w.Name} }

func (w *write) notePrior(views []*View) {
	for _, v := range views {
		switch {
		case !v.scope.MayHold(w.key()):
		case w.Verb != wire.Delete:
			w.known = append(w.known, v.knownVersions(w.key()))
		case w.prior == nil || w.prior.GetUID() == "":
			w.prior = v.Lookup(w.key())
		}
	}
}

// answered takes a successful response into the views.
func (w *write) answered(views []*View, answer *answer) {
	if w.Verb == wire.Create && w.Subresource == "" {
		w.Name = answer.meta.GetName()
	}
	for _, v := range views {
		switch {
		case !v.scope.MayHold(w.key()):
		case w.contradicts(v, answer.meta.GetResourceVersion()):
			w.invalidate(v, overlay.Invalidation{})
			signal(v.suspect)
		case !w.put(v, answer):
			w.invalidate(v, w.invalidation(v, answer))
		}
	}
}

// put reports whether the answer was enough to tell what v is to show.
func (w *write) put(v *View, answer *answer) bool {
	removed := wire.Deletes(answer.meta) || w.Verb == wire.Delete && answer.meta.GetDeletionTimestamp() == nil
	if w.Name == "" || removed {
		return false
	}
	received := answer.item(v, w.Resource)
	if received == nil {
		return false
	}
	holds, known := v.scope.Holds(received, func() map[string]any { return answer.content(v, received) })
	if inShard, _ := v.scope.InShard(received); !known || !inShard && !v.outsideShard(received) {
		return false
	}
	var object metav1.Object
	version := answer.meta.GetResourceVersion()
	if holds {
		var err error
		if object, err = v.transformed(received); err != nil {
			return false
		}
		if object.GetResourceVersion() != version {
			// An entry could not be compared with the store's copy, and would hide later changes.
			v.warnOfVersions.Do(func() {
				v.logger.Info("Reads of this kind may not show this process's writes: the cache transform drops or changes resourceVersion", "kind", v.label().String())
			})
			return false
		}
	}
	v.progress.saw(version, w.started)
	v.overlay.Put(w.key(), object, version, w.started)
	signal(v.wake)
	return true
}

// invalidation says how to tell, without a request, that v's store has the
// effect of the write.
func (w *write) invalidation(v *View, answer *answer) overlay.Invalidation {
	switch {
	case w.Name == "" || w.Verb == wire.Create && w.Subresource != "":
		return overlay.Invalidation{}
	case w.Verb != wire.Delete && !wire.Deletes(answer.meta):
		return overlay.Invalidation{Until: answer.meta.GetResourceVersion()}
	case answer.meta.GetUID() != "":
		return overlay.Invalidation{Until: answer.meta.GetResourceVersion(), Gone: answer.meta.GetUID(), Filtered: v.scope.Filtered()}
	case w.prior != nil && w.prior.GetUID() != "" && answer.status.Details != nil && answer.status.Details.UID == w.prior.GetUID():
		return overlay.Invalidation{Until: w.prior.GetResourceVersion(), Gone: w.prior.GetUID(), Filtered: v.scope.Filtered()}
	}
	return overlay.Invalidation{}
}

// unanswered handles a write that may or may not have been committed.
func (w *write) unanswered(views []*View, sent wire.Body) {
	if w.Verb == wire.Create && w.Subresource == "" {
		w.Name = sent.Name
	}
	w.invalidateAll(views)
}

func (w *write) invalidateAll(views []*View) {
	for _, v := range views {
		if v.scope.MayHold(w.key()) {
			w.invalidate(v, overlay.Invalidation{})
		}
	}
}

// notFound keeps a view from showing what the server has just denied having.
// The 404 may be about a subresource, so the key is only invalidated.
func (w *write) notFound(views []*View) {
	for _, v := range views {
		if w.Name != "" && v.scope.MayHold(w.key()) && v.Lookup(w.key()) != nil {
			w.invalidate(v, overlay.Invalidation{})
		}
	}
}

// taken keeps a view from denying an object that the server has just said exists.
func (w *write) taken(views []*View, name string) {
	w.Name = name
	for _, v := range views {
		if name != "" && v.scope.MayHold(w.key()) && v.Lookup(w.key()) == nil {
			w.invalidate(v, overlay.Invalidation{})
		}
	}
}

func (w *write) invalidate(v *View, d overlay.Invalidation) {
	v.unservedAt.Store(nil)
	v.progress.saw(d.Until, w.started)
	d.Started, d.Ended = w.started, w.ended
	v.overlay.Invalidate(w.key(), d)
	signal(v.wake)
}

// Learn takes an object into the views of its resource. It was read from the server
// by a request sent at started. An empty body means that there was none.
func (r *Registry) Learn(resource schema.GroupVersionResource, key overlay.Key, body wire.Body, started overlay.Seq) {
	w := &write{Target: wire.Target{Verb: wire.Get, Resource: resource, Namespace: key.Namespace, Name: key.Name}, started: started, ended: r.Now()}
	if views := r.writing(resource.GroupResource(), key.Namespace); body.Size() == 0 {
		w.notFound(views)
	} else if len(views) > 0 {
		w.answered(views, newAnswer(body, nil))
	}
}

// Invalidate tells the views of a write that did not pass the transport.
func (r *Registry) Invalidate(resource schema.GroupVersionResource, scope overlay.Key) {
	now := r.Now()
	w := &write{Target: wire.Target{Namespace: scope.Namespace, Name: scope.Name}, started: now, ended: now}
	w.invalidateAll(r.writing(resource.GroupResource(), scope.Namespace))
}
