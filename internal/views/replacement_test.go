package views

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/truce-k8s/truce/internal/overlay"
)

func TestAReadWaitsForAStalledWatchOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, setup{})
		r.commit("a", "old")
		synctest.Wait()
		r.change(func() { r.held = true })
		r.commit("a", "")
		r.write("a", "new")

		key := overlay.Key{Namespace: namespace, Name: "a"}
		for _, want := range []time.Duration{replacementPatience, 0} {
			began := time.Now()
			if r.view.AwaitPredecessor(t.Context(), key, r.view.Lookup(key).GetUID()); time.Since(began) != want {
				t.Errorf("waited %v, want %v", time.Since(began), want)
			}
		}
	})
}
