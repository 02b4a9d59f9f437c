package views

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clientfeatures "k8s.io/client-go/features"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/seedtest"
)

func inferringWithout(gates ...clientfeatures.Feature) []clientfeatures.Feature {
	return slices.Concat(inferring, gates)
}

func deepCopy(obj any) (any, error) { return obj.(kruntime.Object).DeepCopyObject(), nil }

// ownTransform is an informer that puts a transform of its own in place of the one that it is given.
type ownTransform struct{ toolscache.SharedIndexInformer }

func (i ownTransform) SetTransform(toolscache.TransformFunc) error {
	return i.SharedIndexInformer.SetTransform(deepCopy)
}

// slowHandlers is an informer whose handlers hear of a deletion a second late.
type slowHandlers struct{ toolscache.SharedIndexInformer }

func (i slowHandlers) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, resync time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { handler.OnAdd(obj, false) },
		UpdateFunc: handler.OnUpdate,
		DeleteFunc: func(obj any) { time.Sleep(time.Second); handler.OnDelete(obj) },
	}, resync)
}

type newInformer = func(toolscache.ListerWatcher, kruntime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

func wrapped(wrap func(toolscache.SharedIndexInformer) toolscache.SharedIndexInformer) newInformer {
	return func(lw toolscache.ListerWatcher, obj kruntime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return wrap(toolscache.NewSharedIndexInformer(lw, obj, resync, indexers))
	}
}

var setups = map[string]setup{
	"the defaults":          {},
	"an inferred watermark": {off: inferring},
	"a queue out of order":  {off: inferringWithout("InOrderInformers")},
	"no batches":            {off: inferringWithout("InOrderInformersBatchProcess")},
	"no watch list":         {off: inferringWithout("WatchListClient")},
	"a copying transform":   {off: inferring, transform: deepCopy},
	"a transform that is replaced": {off: inferring, transform: deepCopy, newInformer: wrapped(func(i toolscache.SharedIndexInformer) toolscache.SharedIndexInformer {
		return ownTransform{i}
	})},
	"slow handlers": {off: inferring, newInformer: wrapped(func(i toolscache.SharedIndexInformer) toolscache.SharedIndexInformer {
		return slowHandlers{i}
	})},
}

func eachSetup(t *testing.T, test func(*testing.T, *rig)) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newRig(t, s)) })
		})
	}
}

func TestReadsShowOwnWritesWhileTheInformerWorks(t *testing.T) {
	eachSetup(t, func(t *testing.T, r *rig) {
		random, want := rand.New(rand.NewPCG(seedtest.Seed(), 1)), map[string]string{}
		for i := range 1000 {
			name, value := strconv.Itoa(random.IntN(5)), strconv.Itoa(i)
			if want[name] != "" && random.IntN(3) == 0 {
				value = ""
			}
			r.write(name, value)
			want[name] = value
			if i%50 == 0 {
				r.change(func() { r.held = !r.held })
			}
			for name, value := range want {
				r.wantRead(name, value)
			}
		}
		r.change(func() { r.held = false })
		time.Sleep(10 * time.Minute)
		r.wantEmpty()
		if r.restore.Load() > 0 || r.logged("drops events") > 0 {
			t.Errorf("a sound server and informer gave %d restores and the log %q", r.restore.Load(), r.logs)
		}
	})
}

// A reconcile that the deletion starts would otherwise find the object, and never hear of it again.
func TestAnEntryIsGoneAsSoonAsTheStoreHasItsDeletion(t *testing.T) {
	eachSetup(t, func(_ *testing.T, r *rig) {
		r.commit("other", "a")
		r.commit("other", "")
		r.change(func() { r.held = true })
		r.write("a", "mine")
		r.commit("a", "")
		r.change(func() { r.held = false })
		synctest.Wait()
		r.wantRead("a", "")
	})
}

func TestAnAnswerThatComesAfterTheDeletionLeavesNoGhost(t *testing.T) {
	eachSetup(t, func(t *testing.T, r *rig) {
		r.send(http.MethodPut, "a", func() kruntime.Object {
			created := r.commit("a", "mine")
			r.commit("a", "")
			synctest.Wait()
			return created
		})
		r.wantRead("a", "")
		if r.lists.Load() > 0 {
			t.Error("the read sent a LIST")
		}
	})
}

// restoreTo takes the source back to its first n events, and breaks its watches.
func (r *rig) restoreTo(n int) {
	r.change(func() {
		r.events, r.objects, r.held = r.events[:n:n], map[string]*corev1.ConfigMap{}, false
		r.cuts++
		for _, event := range r.events {
			cm := event.Object.(*corev1.ConfigMap)
			if r.objects[cm.Name] = cm; event.Type == watch.Deleted {
				delete(r.objects, cm.Name)
			}
		}
	})
}

func TestARestore(t *testing.T) {
	lose := func(r *rig, seen bool) {
		r.write("kept", "old")
		r.write("deleted", "old")
		synctest.Wait()
		r.change(func() { r.held = !seen })
		for i := range 10 {
			r.write("kept", fmt.Sprint("lost", i))
		}
		r.write("created", "lost")
		r.write("deleted", "")
		r.wantRead("deleted", "")
		time.Sleep(5 * time.Second)
		r.restoreTo(2)
	}
	check := func(t *testing.T, r *rig, kept string) {
		t.Helper()
		for range 2 { // Before and after the informer has listed again.
			r.wantRead("kept", kept)
			r.wantRead("deleted", "old")
			r.wantRead("created", "")
			time.Sleep(time.Minute)
		}
		r.commit("kept", "theirs")
		synctest.Wait()
		r.wantRead("kept", "theirs")
		r.wantEmpty()
		if r.restore.Load() != 1 || r.logged("versions went back") != 1 {
			t.Errorf("the observer heard of %d restores, and the log is %q", r.restore.Load(), r.logs)
		}
	}
	t.Run("of what the informer never saw", func(t *testing.T) {
		eachSetup(t, func(t *testing.T, r *rig) {
			lose(r, false)
			synctest.Wait()
			check(t, r, "old")
		})
	})
	t.Run("under an informer that waits for a lost version", func(t *testing.T) {
		eachSetup(t, func(t *testing.T, r *rig) {
			lose(r, true)
			r.write("kept", "new")
			check(t, r, "new")
		})
	})
	t.Run("under an informer that lists again", func(t *testing.T) {
		eachSetup(t, func(t *testing.T, r *rig) {
			lose(r, true)
			synctest.Wait()
			r.change(func() { r.cuts++ }) // After so short a watch, it lists.
			time.Sleep(time.Minute)
			check(t, r, "old")
		})
	})
}

func TestAnInformerThatDropsEventsIsNoticed(t *testing.T) {
	isShunned := func(obj any) bool { return strings.HasPrefix(obj.(metav1.Object).GetName(), "shunned") }
	for name, s := range map[string]setup{
		"a failing transform": {off: inferring, transform: func(obj any) (any, error) {
			if isShunned(obj) {
				return nil, errors.New("shunned")
			}
			return obj, nil
		}},
		"a filtered watch": {off: inferring, newInformer: func(lw toolscache.ListerWatcher, obj kruntime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			inner := toolscache.ToListerWatcherWithContext(lw)
			return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
				ListWithContextFunc: inner.ListWithContext,
				WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
					w, err := inner.WatchWithContext(ctx, options)
					return watch.Filter(w, func(event watch.Event) (watch.Event, bool) { return event, !isShunned(event.Object) }), err
				},
			}, obj, resync, indexers)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, s)
				for i := range 2 {
					r.commit(fmt.Sprint("shunned", i), "theirs")
					r.write("a", "mine")
					r.wantRead("a", "mine")
					r.commit("a", "")
					synctest.Wait()
					r.wantRead("a", "")
					time.Sleep(2 * lostAfter)
					for range 2 {
						r.commit("b", "theirs")
						time.Sleep(2 * time.Second)
					}
					r.wantEmpty()
				}
				if n := r.logged("drops events"); n != 1 {
					t.Errorf("it was logged %d times, want once", n)
				}
			})
		})
	}
}

func TestATransformThatDropsTheVersionHidesNoLaterChange(t *testing.T) {
	for _, off := range [][]clientfeatures.Feature{nil, inferring} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, setup{off: off, transform: func(obj any) (any, error) {
				obj.(metav1.Object).SetResourceVersion("")
				return obj, nil
			}})
			r.write("a", "mine")
			r.wantRead("a", "mine")
			r.commit("a", "theirs")
			synctest.Wait()
			r.wantRead("a", "theirs")
		})
	}
}

func TestCallsOfATransformTakeTurns(t *testing.T) {
	var inside, overlaps atomic.Int64
	r := newRig(t, setup{transform: func(obj any) (any, error) {
		overlaps.Add(inside.Add(1) - 1)
		runtime.Gosched()
		inside.Add(-1)
		return obj, nil
	}})
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			for range 100 {
				r.write(strconv.Itoa(i), "mine")
				_, _ = r.view.Transform()(&corev1.ConfigMap{})
			}
		})
	}
	callers.Wait()
	if n := overlaps.Load(); n > 0 {
		t.Errorf("%d calls overlapped", n)
	}
}

func TestAStalledWatchBoundsTheOverlay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, value := newRig(t, setup{}), strings.Repeat("x", 1<<20)
		r.change(func() { r.held = true })
		r.write("deleted", value)
		r.write("deleted", "")
		time.Sleep(2 * evictEvery)
		if objects, _ := r.view.overlay.Size(); objects > 0 {
			t.Error("the overlay holds a deleted object")
		}
		r.write("small", "mine")
		for i := range 20 {
			r.write(strconv.Itoa(i), value)
		}
		time.Sleep(2 * evictEvery)
		if objects, _ := r.view.overlay.Size(); objects > overlayBytes>>20 {
			t.Errorf("the overlay holds %d objects", objects)
		}
		r.wantRead("small", "mine")
		if r.lists.Load() > 0 {
			t.Error("the small object was dropped")
		}
		r.wantRead("deleted", "")
		for i := range 20 {
			r.wantRead(strconv.Itoa(i), value)
		}
		r.change(func() { r.held = false })
		synctest.Wait()
		r.wantEmpty()
	})
}
