package views

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// When etcd is restored from a backup without a bump of its revision, the server's
// versions go back, and are then used again. The proof of that is a list whose version
// is lower than one seen before it was sent. Besides the lists that it sends anyway, a
// view asks for one when a write's answer contradicts what it knew, and when its
// informer reconnects while the overlay is ahead of it.

// expectProgress is called before a consistent LIST is sent. check takes the version of its answer.
func (v *View) expectProgress(ctx context.Context) (check func(version string)) {
	started, highest := v.registry.Now(), v.progress.highestSeen()
	return func(version string) {
		if overlay.Later(highest, version) {
			v.restored(ctx, started)
		}
		v.progress.saw(version, started)
	}
}

// restored starts the view afresh, on the evidence of a request that was sent at started.
func (v *View) restored(ctx context.Context, started overlay.Seq) {
	v.restoring.Lock()
	defer v.restoring.Unlock()
	if !v.progress.restart(started, v.registry.Now()) {
		return
	}
	v.overlay.Reset(v.registry.Now)
	v.registry.observer.Restored()
	// Left alone, the informer would wait for the server to reach its old version.
	signal(v.relist)
	signal(v.wake)
	log.FromContext(ctx).Info("The API server's versions went back, as after a restore of etcd; reading the resource afresh", "resource", v.resource.GroupResource().String())
}

// knownVersions is what a view knew just before a write.
type knownVersions struct {
	view               *View
	highest, watermark string
	// object is the version of the written object, or "".
	object string
}

// contradicts reports whether a server that only moves forward could not have answered with version.
func (e *Exchange) contradicts(v *View, version string) bool {
	for _, known := range e.known {
		switch {
		case known.view != v:
		case e.Verb == wire.Create && e.Subresource == "":
			return overlay.Reached(known.highest, version)
		case e.Verb == wire.Update || e.Verb == wire.Patch:
			// A write that changes nothing answers with an old version, which the store would have had.
			return overlay.Later(known.object, version) || overlay.Later(version, known.object) && overlay.Reached(known.watermark, version)
		}
	}
	return false
}
