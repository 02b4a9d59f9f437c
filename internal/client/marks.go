package client

import (
	"context"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
)

// unwrappedReconciles bounds the sessions of reconcilers that lack the wrapper,
// whose end cannot be seen. Only those that merged have one.
const unwrappedReconciles = 4096

// A mark is what Truce has put into a caller's object without the caller reading it.
type mark struct {
	unseen *resolve.Unseen
	// generation is the last that the caller read, if Mutate has moved it on since.
	generation int64
}

// marks tells an object that a merge has filled, and its copies, from one that the
// caller has read afresh, although the two have one resourceVersion.
//
// The marked object gets a resourceVersion string of its own. DeepCopy and
// assignment share that string, and a read brings another, so its address tells them
// apart. The mark is dropped when the string is collected.
//
// A version that was copied as text, as into a raw patch, has lost the address. For
// that, the reconcile's session also holds what is unseen in that one version, until it is read.
type marks struct {
	everSet   atomic.Bool
	unwrapped *lru.Cache // controller-runtime's reconcile ID to *session

	mu        sync.Mutex
	byAddress map[uintptr]*markedVersion
}

type markedVersion struct {
	mark
	text weak.Pointer[byte]
}

func newMarks() *marks {
	return &marks{unwrapped: lru.New(unwrappedReconciles), byAddress: map[uintptr]*markedVersion{}}
}

// used is false until the first mark is set. Until then, reads and writes skip all look-ups here.
func (m *marks) used() bool { return m.everSet.Load() }

// of returns the mark on a resourceVersion, which is zero if there is none.
func (m *marks) of(version string) mark {
	if version == "" || !m.used() {
		return mark{}
	}
	text := object.VersionAddress(version)
	m.mu.Lock()
	defer m.mu.Unlock()
	// A collected string's address may have been used again.
	if marked := m.byAddress[reflect.ValueOf(text).Pointer()]; marked != nil && marked.text.Value() == text {
		return marked.mark
	}
	return mark{}
}

// set gives obj the mark, in place of any that it has.
func (m *marks) set(obj client.Object, to mark) {
	version := obj.GetResourceVersion()
	if version == "" || to == m.of(version) {
		return
	}
	// The runtime packs shorter strings together, and collects them together.
	const padding = 32
	version = (version + strings.Repeat(" ", padding))[:len(version)]
	obj.SetResourceVersion(version)
	if to == (mark{}) {
		return
	}
	text := object.VersionAddress(version)
	address, marked := reflect.ValueOf(text).Pointer(), &markedVersion{to, weak.Make(text)}
	m.everSet.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byAddress[address] = marked
	runtime.AddCleanup(text, func(gone *markedVersion) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.byAddress[address] == gone {
			delete(m.byAddress, address)
		}
	}, marked)
}

// reconcile returns s, or else a session for the unwrapped reconcile of ctx, or nil.
func (m *marks) reconcile(ctx context.Context, s *session, create bool) *session {
	if s != nil || !create && !m.used() {
		return s
	}
	id := controller.ReconcileIDFromContext(ctx)
	if id == "" {
		return nil
	}
	known, _ := m.unwrapped.Get(id)
	if s, _ = known.(*session); s == nil && create {
		s = &session{}
		m.unwrapped.Add(id, s)
	}
	return s
}

// noteRead forgets the unseen changes in a version that a reconcile has now read.
func (m *marks) noteRead(ctx context.Context, c *Client, s *session, read bases.Held) {
	if m.used() {
		m.reconcile(ctx, s, false).forgetUnseen(c, read)
	}
}
