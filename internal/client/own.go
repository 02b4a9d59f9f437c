package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// recordWrite notes a request of any tracked client that was or may have been stored.
func (c *Client) recordWrite(ctx context.Context, exchange *views.Exchange) {
	answer := exchange.Answer
	if !exchange.Succeeded && !exchange.Uncertain || exchange.DryRun || exchange.Subresource == "token" {
		return
	}
	key := exchange.KeyOf(answer)
	if key.Name == "" || exchange.Verb == wire.Delete && !exchange.Uncertain && !answer.Is(exchange.Resource) {
		return // No object is left that a later write could meet.
	}
	if answer.Is(exchange.Resource) && answer.Version != "" {
		c.own.Keep(key, answer)
	}
	own := bases.OwnWrite{Version: answer.Version, Manager: exchange.Manager, By: reconcileOf(ctx).held(c), Ended: time.Now()}
	if record := callOf(ctx); record != nil {
		if own.From, own.ByClientset = record.lock, record.next != nil; own.Version != "" && (own.Version == record.lock || own.Version == record.read) {
			return // It changed nothing.
		}
	}
	if exchange.Verb == wire.Patch {
		own.Patch = exchange.Sent().JSON()
	}
	c.own.Record(key, own)
}

// isAuthors reports whether w may be an earlier write by the author of a call that began at the given time.
// Two sorts of write are certainly not: one that ended after the call began, and one that another
// reconcile made while s was running.
func (at Address) isAuthors(s *session, began time.Time, w bases.OwnWrite) bool {
	in := s.held(at.client)
	return !w.Ended.After(began) && (in == nil || w.By == nil || w.By == in || !w.Ended.After(s.started) || in.Wrote(at.id(), w.Version))
}

// deletion returns how a delete in s is to spare a replacement, or nil. uid is that of the caller's object, if it has one.
func (at Address) deletion(s *session, uid types.UID) *resolve.Deletion {
	in, began := s.held(at.client), time.Now()
	if uid = cmp.Or(uid, in.UID(at.id())); in == nil || uid == "" {
		return nil
	}
	return &resolve.Deletion{UID: uid, MayRefuse: func(replacement types.UID) bool {
		isLastRead := in.UID(at.id()) == uid
		if !isLastRead && s.hasRead(uid) {
			return false // The caller has renamed a copy of another object, whose UID says nothing of this one.
		}
		for _, w := range at.client.own.Since(at.key(), "1") {
			answer, _ := at.answer(w.Version)
			if w.Ended.After(s.started) && at.isAuthors(s, began, w) && replacement != "" && answer.UID == replacement {
				return false // The reconcile has itself written the replacement.
			}
		}
		// A rerun that reads the object again gets the replacement. One that keeps the object in memory would be refused for ever.
		by := eachRun
		if isLastRead && replacement != "" {
			by = uncounted
		}
		return s.mayRefuse(refusedWrite{objectID: at.object(), rule: merge.Recreated}, by)
	}}
}

// hasRead reports whether the reconcile was given an object with the UID, by any client.
func (s *session) hasRead(uid types.UID) (found bool) {
	s.with(func() { found = slices.ContainsFunc(s.reads, func(r clientReads) bool { return r.held.HasUID(uid) }) })
	return found
}

// maxPastWriteReads bounds the requests for forgotten versions, for one conflict.
const maxPastWriteReads = 8

// pastWrites returns the given writes with their versions, as far as those are known. They are seen in
// like's Go type, or untyped if that is nil. With ask, versions that are not at hand come from the server.
func (at Address) pastWrites(ctx context.Context, s *session, like client.Object, writes []bases.OwnWrite, ask bool) (found []merge.PastWrite) {
	reads := 0
	content := func(version string) (content object.Map) {
		if version == "" {
			return nil
		}
		body, known := at.answer(version)
		if !known {
			if copies := at.copies(s, version); len(copies) > 0 {
				content = contentOrNil(copies[0].Object)
			} else if reads++; ask && reads <= maxPastWriteReads {
				body, known = at.client.live.Version(ctx, at.query(readForBase), version, "")
			}
		}
		if known && like != nil && body.Protobuf == at.protobuf {
			if obj, err := decodeLike(like, body); err == nil {
				return contentOrNil(obj)
			}
		} else if known {
			content, _ = body.Content() // It is nil if it does not decode.
		}
		if like == nil || content == nil {
			return content
		}
		obj, _ := object.FromMap(like, content)
		return contentOrNil(obj)
	}
	for _, w := range writes {
		after := content(w.Version)
		if after == nil {
			continue
		}
		if before := content(w.From); before != nil {
			found = append(found, merge.PastWrite{Before: before, After: after})
		} else if w.Patch != nil {
			found = append(found, merge.PastWrite{After: after, Patch: w.Patch})
		}
	}
	return found
}
