package bases

// fifo keeps the latest of what it is given, within a number of bytes.
type fifo[K comparable, V any] struct {
	limit, bytes int
	order        []slot[K]
	byKey        map[K][]V
}

type slot[K comparable] struct {
	key  K
	size int
}

// push adds value, and returns what has had to go, which can be value itself.
func (f *fifo[K, V]) push(key K, value V, size int) (gone []V) {
	const overhead = 192
	if size += overhead; size > f.limit {
		return []V{value}
	}
	if f.byKey == nil {
		f.byKey = map[K][]V{}
	}
	f.order, f.byKey[key], f.bytes = append(f.order, slot[K]{key, size}), append(f.byKey[key], value), f.bytes+size
	for f.bytes > f.limit {
		oldest := f.order[0]
		values := f.byKey[oldest.key]
		gone = append(gone, values[0])
		clear(values[:1])
		clear(f.order[:1])
		f.order, f.byKey[oldest.key], f.bytes = f.order[1:], values[1:], f.bytes-oldest.size
		if len(values) == 1 {
			delete(f.byKey, oldest.key)
		}
	}
	return gone
}

// of returns the values of key, oldest first. They are valid until the next push.
func (f *fifo[K, V]) of(key K) []V { return f.byKey[key] }

func (f *fifo[K, V]) clear() { *f = fifo[K, V]{limit: f.limit} }
