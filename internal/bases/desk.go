package bases

import (
	"slices"
	"sync"
)

// A reconcile that goes on reading for ever must not hold all that it has read.
const (
	deskPointers = 1 << 17
	deskBytes    = 32 << 20
)

const usualReads = 4

// Desk holds the copies of one reconcile until it ends, however slow it is and
// whatever other reconciles read. The zero Desk is ready for use.
type Desk struct {
	mu              sync.Mutex
	closed          bool
	copies          []Copy
	lists           []borrowedList
	pointers, bytes int
}

type borrowedList struct {
	objects []any
	source  Source
}

// Keep records one copy, unless the desk is full or closed.
func (d *Desk) Keep(c Copy) bool {
	size := c.size()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.reserve(1, size) {
		return false
	}
	if d.copies == nil {
		d.copies = make([]Copy, 0, usualReads)
	}
	d.copies = append(d.copies, c)
	return true
}

// KeepAll records objects that belong to source, unless the desk is full or closed.
func (d *Desk) KeepAll(objects []any, source Source) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.reserve(len(objects), 0) {
		return false
	}
	d.lists = append(d.lists, borrowedList{objects: objects, source: source})
	return true
}

func (d *Desk) reserve(pointers, bytes int) bool {
	if d.closed || d.pointers+pointers > deskPointers || d.bytes+bytes > deskBytes {
		return false
	}
	d.pointers, d.bytes = d.pointers+pointers, d.bytes+bytes
	return true
}

// Find returns the copies of the version that like has, in like's type.
func (d *Desk) Find(like Object) []Copy {
	d.mu.Lock()
	defer d.mu.Unlock()
	var found []Copy
	for _, c := range d.copies {
		if sameVersion(c.Object, like) {
			found = append(found, c)
		}
	}
	for _, list := range d.lists {
		for _, item := range list.objects {
			if object, ok := item.(Object); ok && sameVersion(object, like) {
				found = append(found, Copy{Object: object, Source: list.source})
			}
		}
	}
	return found
}

// Latest returns the private copy of like's object that was kept last, or nil.
func (d *Desk) Latest(like Object) Object {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range slices.Backward(d.copies) {
		if c.Source == nil && sameObject(c.Object, like) {
			return c.Object
		}
	}
	return nil
}

// Close lets go of everything. A context can outlive its reconcile.
func (d *Desk) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed, d.copies, d.lists = true, nil, nil
}
