// Package noop knows which writes would change nothing: those that say only what an object
// holds, and those that have lately left the same content as it was. It knows no client.
package noop

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/object"
)

const (
	// Each takes about 250 bytes. Forgetting one costs a request.
	remembered = 1 << 16
	// lifetime is how soon a new webhook or default reaches an object.
	lifetime = 10 * time.Minute
)

// Stored is an object as a cache shows it.
type Stored struct {
	Version string
	// Content is nil if the cache leaves out part of the object.
	Content func() object.Map
}

// Memory has the writes that changed nothing, each with the content that it met. The
// latest are kept, for ten minutes each.
type Memory struct {
	byIntent *lru.Cache // digest to noOp
}

type noOp struct {
	version string
	// content is zero if the cache did not show all of the object.
	content digest
	expires time.Time
}

// NewMemory returns one that knows no write.
func NewMemory() *Memory { return &Memory{byIntent: lru.New(remembered)} }

// Clear forgets every write.
func (m *Memory) Clear() { m.byIntent.Clear() }

// Knows reports whether the write has changed nothing of the same content.
func (m *Memory) Knows(i Intent, stored Stored) bool {
	known, _ := m.byIntent.Get(i.key)
	last, ok := known.(noOp)
	if !ok || time.Now().After(last.expires) {
		return false
	}
	return last.version == stored.Version || stored.Content != nil && last.content == digestOf(i.part(stored.Content(), i.withManagers))
}

// Add remembers that the write changes nothing of stored.
func (m *Memory) Add(i Intent, stored Stored) {
	last := noOp{version: stored.Version, expires: time.Now().Add(lifetime)}
	if stored.Content != nil {
		last.content = digestOf(i.part(stored.Content(), i.withManagers))
	}
	m.byIntent.Add(i.key, last)
}

// Reapplies reports whether it has been called for that object and field manager before.
func (m *Memory) Reapplies(t Target, manager string) bool {
	key := digestOf(t.Object, t.Subresource, manager)
	_, known := m.byIntent.Get(key)
	m.byIntent.Add(key, nil)
	return known
}

// digest stands in for content, which may be large or secret.
type digest [sha256.Size]byte

func digestOf(parts ...any) digest {
	return sha256.Sum256(appendValue(make([]byte, 0, 512), parts))
}

// appendValue encodes v so that no other value gives the same bytes. JSON would make one
// character of all bytes that are not UTF-8.
func appendValue(b []byte, v any) []byte {
	switch v := v.(type) {
	case object.Map:
		b = binary.AppendUvarint(append(b, '{'), uint64(len(v)))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			b = appendValue(appendString(b, key), v[key])
		}
	case []any:
		b = binary.AppendUvarint(append(b, '['), uint64(len(v)))
		for _, item := range v {
			b = appendValue(b, item)
		}
	case string:
		b = appendString(b, v)
	default:
		b = append(fmt.Append(append(b, '='), v), ';')
	}
	return b
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(append(b, '"'), uint64(len(s))), s...)
}
