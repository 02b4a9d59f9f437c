package views

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/seedtest"
)

// The model's informer keeps only the changes of each key in order, calls its handler
// late, and misses events until it lists again.
func TestTheInferredWatermarkIsNeverAheadOfTheStore(t *testing.T) {
	keys := []overlay.Key{{Namespace: "x", Name: "a"}, {Namespace: "x", Name: "b"}, {Name: "c"}}
	objectOf := func(key overlay.Key, version string) *metav1.ObjectMeta {
		return &metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, ResourceVersion: version}
	}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, seedtest.Seed()-1))
		b := &backlog{store: toolscache.NewIndexer(toolscache.MetaNamespaceKeyFunc, nil)}
		server, told := map[overlay.Key]string{}, map[overlay.Key]string{}
		version, connected := 1, true
		// queues has the changes that the store lacks, each with the version that brought it.
		type queued struct {
			object string
			at     int
		}
		queues := map[overlay.Key][]queued{}
		var notifications []func()

		relist := func() {
			b.addList(server, strconv.Itoa(version))
			for _, key := range keys {
				if told[key] != server[key] {
					queues[key] = append(queues[key], queued{server[key], version})
				}
			}
			told, connected = maps.Clone(server), true
		}
		apply := func(key overlay.Key) {
			obj := objectOf(key, queues[key][0].object)
			update, notify := b.store.Update, b.stored
			if obj.ResourceVersion == "" {
				update, notify = b.store.Delete, b.deleted
			}
			if err := update(obj); err != nil {
				t.Fatal(err)
			}
			queues[key], notifications = queues[key][1:], append(notifications, func() { notify(obj) })
		}
		for range 60 {
			switch key, roll := keys[random.IntN(len(keys))], random.IntN(12); {
			case roll < 4:
				version++
				deletes := server[key] != "" && roll < 2
				if server[key] = strconv.Itoa(version); deletes {
					delete(server, key)
				}
				if connected {
					b.addEvent(key, strconv.Itoa(version), deletes)
					told[key], queues[key] = server[key], append(queues[key], queued{server[key], version})
				}
			case roll < 7 && len(queues[key]) > 0:
				apply(key)
			case roll < 10 && len(notifications) > 0:
				notifications[0]()
				notifications = notifications[1:]
			case roll == 10:
				connected = false
			case roll == 11:
				relist()
			}
			mark, _ := strconv.Atoi(b.watermark())
			for key, queue := range queues {
				if slices.ContainsFunc(queue, func(q queued) bool { return q.at <= mark }) {
					t.Fatalf("seed %d: the watermark is %d, and the store lacks %v of %s", seed, mark, queue, key)
				}
			}
		}

		relist()
		for _, key := range keys {
			for len(queues[key]) > 0 {
				apply(key)
			}
		}
		for _, notify := range notifications {
			notify()
		}
		if b.watermark() != strconv.Itoa(version) || b.queue != nil {
			t.Fatalf("seed %d: with nothing left to do the watermark is %s, want %d", seed, b.watermark(), version)
		}
	}
}
