package bases

// fifo keeps the latest of what it is given, within a number of bytes.
type fifo[K comparable, V any] struct {
	limit, bytes int
	order        []slot[K, V]
	byKey        map[K]*values[K, V]
}

// values are those of one key, oldest first.
type values[K comparable, V any] struct {
	key   K
	items []V
}

// A slot stands for the oldest item of its key that no earlier slot does.
type slot[K comparable, V any] struct {
	of   *values[K, V]
	size int
}

// push adds value. gone, if not nil, is shown what has had to go, which can be value itself.
func (f *fifo[K, V]) push(key K, value V, size int, gone func(V)) {
	const overhead = 192
	if size += overhead; size > f.limit {
		if gone != nil {
			gone(value)
		}
		return
	}
	of := f.byKey[key]
	if of == nil {
		if of = (&values[K, V]{key: key}); f.byKey == nil {
			f.byKey = map[K]*values[K, V]{}
		}
		f.byKey[key] = of
	}
	f.order, of.items, f.bytes = append(f.order, slot[K, V]{of, size}), append(of.items, value), f.bytes+size
	for f.bytes > f.limit {
		oldest := f.order[0]
		if gone != nil {
			gone(oldest.of.items[0])
		}
		clear(oldest.of.items[:1])
		clear(f.order[:1])
		f.order, oldest.of.items, f.bytes = f.order[1:], oldest.of.items[1:], f.bytes-oldest.size
		if len(oldest.of.items) == 0 {
			delete(f.byKey, oldest.of.key)
		}
	}
}

// of returns the values of key, oldest first. They are valid until the next push.
func (f *fifo[K, V]) of(key K) []V {
	if of := f.byKey[key]; of != nil {
		return of.items
	}
	return nil
}

func (f *fifo[K, V]) clear() { *f = fifo[K, V]{limit: f.limit} }
