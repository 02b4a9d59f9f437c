package bases

import (
	"iter"
	"slices"
)

// queue keeps the latest of what it is given, within a number of bytes.
type queue[T any] struct {
	limit, bytes int
	items        []sized[T]
}

type sized[T any] struct {
	item T
	size int
}

func (q *queue[T]) push(item T, size int) {
	if size > q.limit {
		return
	}
	q.items = append(q.items, sized[T]{item, size})
	q.bytes += size
	for q.bytes > q.limit {
		q.bytes -= q.items[0].size
		q.items[0] = sized[T]{}
		q.items = q.items[1:]
	}
}

func (q *queue[T]) newestFirst() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, s := range slices.Backward(q.items) {
			if !yield(s.item) {
				return
			}
		}
	}
}
