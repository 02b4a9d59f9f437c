package views

import (
	"sync"

	clientfeatures "k8s.io/client-go/features"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/overlay"
)

// progress tells how far an informer's store has come.
//
// With client-go's AtomicFIFO gate on, the store says so itself. With it off,
// only the version that the reflector has received is known, and the store has
// reached that version whenever the queue between the two is empty.
type progress struct {
	informer toolscache.SharedIndexInformer
	store    toolscache.Indexer
	reporter watermarkReporter
	inferred bool

	mu sync.Mutex
	// queued is the last object to enter the queue, until it is seen to have left.
	queued  any
	applied string
}

// watermarkReporter is a store of client-go v0.36 or later.
type watermarkReporter interface{ LastStoreSyncResourceVersion() string }

func newProgress(informer toolscache.SharedIndexInformer) *progress {
	p := &progress{informer: informer, store: informer.GetIndexer()}
	p.reporter, _ = p.store.(watermarkReporter)
	p.inferred = p.reporter == nil || !clientfeatures.FeatureGates().Enabled("AtomicFIFO")
	if p.inferred {
		// This fails only on a stopped informer.
		_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: p.deleted})
	}
	return p
}

// tap returns transform with a record of what passes, as it runs at the queue's entrance.
func (p *progress) tap(transform toolscache.TransformFunc) toolscache.TransformFunc {
	if !p.inferred {
		return transform
	}
	return func(obj any) (any, error) {
		if transform != nil {
			var err error
			if obj, err = transform(obj); err != nil {
				return nil, err
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.queued = obj
		return obj, nil
	}
}

func (p *progress) deleted(obj any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued == obj {
		p.queued = nil
	}
}

func (p *progress) watermark() string {
	if !p.inferred {
		return p.reporter.LastStoreSyncResourceVersion()
	}
	received := p.informer.LastSyncResourceVersion()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued != nil {
		if stored, _, _ := p.store.Get(p.queued); stored == p.queued {
			p.queued = nil
		}
	}
	if p.queued == nil && !overlay.Reached(p.applied, received) {
		p.applied = received
	}
	return p.applied
}

// mayHavePassed reports whether the store could be past version although the
// watermark is not.
func (p *progress) mayHavePassed(version string) bool {
	return p.inferred && overlay.Reached(p.informer.LastSyncResourceVersion(), version) && !overlay.Reached(p.watermark(), version)
}
