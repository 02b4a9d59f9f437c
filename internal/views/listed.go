package views

import (
	"reflect"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/overlay"
)

// indexer keeps its latest result. The cache hands out copies, and whoever wants
// the originals would otherwise have to look each one up again.
type indexer struct {
	*overlay.Overlay
	latest atomic.Pointer[[]any]
}

func (x *indexer) List() []any {
	items := x.Overlay.List()
	x.latest.Store(&items)
	return items
}

func (x *indexer) ByIndex(name, value string) ([]any, error) {
	items, err := x.Overlay.ByIndex(name, value)
	x.latest.Store(&items)
	return items, err
}

// Originals returns the view's objects of which list, just read, holds copies.
// It returns nil if they are not at hand: the list was filtered further, or
// another came between. The objects must not be changed.
func (v *View) Originals(list runtime.Object) []any {
	latest := v.overlay.latest.Swap(nil)
	pointer, err := meta.GetItemsPtr(list)
	if latest == nil || err != nil {
		return nil
	}
	items, copies := *latest, reflect.ValueOf(pointer).Elem()
	if len(items) == 0 || len(items) != copies.Len() {
		return nil
	}
	for _, i := range [...]int{0, len(items) / 2, len(items) - 1} {
		original, _ := items[i].(metav1.Object)
		copied, ok := reflect.TypeAssert[metav1.Object](reflect.Indirect(copies.Index(i)).Addr())
		if !ok || copied.GetUID() != original.GetUID() || copied.GetResourceVersion() != original.GetResourceVersion() {
			return nil
		}
	}
	return items
}
