package client

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/wire"
)

func TestARestoreDropsAllThatIsRememberedByVersion(t *testing.T) {
	store := bases.NewStore(1<<20, 1<<20)
	c := &Client{bases: store, own: bases.NewOwnWrites(1 << 20), noOps: noop.NewMemory()}
	at := func(version string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: version}}
	}
	id, running := bases.ID{}, store.Begin()
	running.Note(bases.Held{ID: id, Version: "3"})
	store.Keep(nil, id, at("1"))
	store.Replaced(id, bases.Copy{Object: at("2")})
	store.Keep(running, id, at("3"))
	c.own.Record(wire.Key{}, bases.OwnWrite{Version: "3"})
	c.noOps.Add(noop.Intent{}, noop.Stored{Version: "3"})

	want := func(n int) {
		t.Helper()
		got := []int{
			len(store.Find(running, id, "1")), len(store.Find(running, id, "2")), len(store.Find(running, id, "3")),
			len(c.own.Since(wire.Key{}, "2")), map[bool]int{true: 1}[c.noOps.Knows(noop.Intent{}, noop.Stored{Version: "3"})],
		}
		if diff := cmp.Diff([]int{n, n, n, n, n}, got); diff != "" {
			t.Errorf("fetched, replaced and reconcile's bases, own writes, no-ops (-want +got):\n%s", diff)
		}
	}
	want(1)
	observer{c}.Restored()
	want(0)
}
