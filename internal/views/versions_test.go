package views

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/truce-k8s/truce/internal/overlay"
)

func TestAReplacedVersionIsHandedOverBeforeItIsMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, key := newRig(t, setup{}), overlay.Key{Namespace: namespace, Name: "a"}
		r.replaced = make(chan string)
		old := r.commit("a", "old").ResourceVersion
		synctest.Wait()
		if len(r.view.Version(key, old)) == 0 {
			t.Fatal("the view lacks the version in its store")
		}
		r.commit("a", "new")
		synctest.Wait() // The store has the new version, and the handler is held.

		var missed atomic.Bool
		go func() { missed.Store(len(r.view.Version(key, old)) == 0) }()
		if synctest.Wait(); missed.Load() {
			t.Error("the version is in neither the view nor the observer")
		}
		if got := <-r.replaced; got != old {
			t.Errorf("version %s was handed over, want %s", got, old)
		}
		time.Sleep(handlerPatience / 10)
		if !missed.Load() {
			t.Error("the wait outlasts the handover")
		}
	})
}
