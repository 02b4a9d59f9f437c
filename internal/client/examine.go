package client

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/echo"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// examine shows a write, by any tracked client, to all that follows a reconcile's writes.
func (c *Client) examine(ctx context.Context, e *views.Exchange) {
	if !e.Succeeded {
		status, _ := e.Answer.Status()
		err := &apierrors.StatusError{ErrStatus: status}
		c.reportApplyConflict(ctx, e, ownership.Conflicts(err))
		c.noteClientsetFailure(ctx, e.Target, err)
		return
	}
	// The server stores nothing for a TokenReview, a SubjectAccessReview or a token request.
	stores := e.Answer.Version != "" || e.Verb != wire.Create || e.Subresource != "" && e.Subresource != "token"
	if e.DryRun || !stores || e.Resource.Resource == "events" {
		return
	}
	s := reconcileOf(ctx)
	if s.noteSaved(c, e); e.Before != nil && e.Before.GetResourceVersion() == e.Answer.Version {
		return
	}
	w, now := c.loopWrite(ctx, e), time.Now()
	add := func(f report.Finding, found bool) {
		if found {
			f.Kind, f.Object = kindOf(e.Answer, e.Resource), w.Key
			c.reports.Add(ctx, f)
		}
	}
	if (e.Verb == wire.Update || e.Verb == wire.Patch) && !inApply(ctx) {
		add(c.fights.Sample(w, e.MayHaveTaken, now))
	}
	if s == nil {
		return
	}
	if s.loop != nil {
		add(s.loop.Wrote(w, now))
	}
	// A write of Mutate's can hold other callers' changes.
	if s.echo != nil && (!callOf(ctx).asIs || inApply(ctx)) {
		_, read := s.reconciled()
		s.echo.Wrote(echo.Write{
			Target: e.Target, Sent: e.Sent(), Answer: e.Answer, Change: e.Change,
			Reconciled: read.uid, Listed: s.hasListed(c, e.Answer.Kind.GroupKind()),
		})
	}
}

// kindOf names the kind in a body, or failing that the resource.
func kindOf(body wire.Body, resource schema.GroupVersionResource) string {
	if body.Is(resource) {
		return body.Kind.GroupKind().String()
	}
	return resource.GroupResource().String()
}

// inApply reports whether the write is one of truce.Apply's, which learns of others' fields from the server.
func inApply(ctx context.Context) bool {
	for c := callOf(ctx); c != nil; c = callOf(c.Context) {
		if c.onApply != nil {
			return true
		}
	}
	return false
}

func (c *Client) loopWrite(ctx context.Context, e *views.Exchange) loop.Write {
	w := loop.Write{
		Target:  loop.Target{Resource: e.Resource.GroupResource(), Key: client.ObjectKey{Namespace: e.Namespace, Name: cmp.Or(e.Name, e.Answer.Name)}, Subresource: e.Subresource},
		Manager: e.Manager, Version: e.Answer.Version, Change: e.Change,
		UID: e.Answer.UID,
		Content: func() object.Map {
			content, _ := e.Answer.Content()
			return content
		},
	}
	switch {
	case e.Verb == wire.Delete:
		if uid := e.Answer.DeletedUID(); uid != "" {
			w.Version, w.Content = string(uid), func() object.Map { return object.Map{} }
		}
	case e.Answer.Version == "" || e.Verb == wire.DeleteCollection:
		w.Content = func() object.Map { return nil }
	case e.Before == nil && e.Verb == wire.Update:
		w.Change = func() (before, after object.Map) { return c.changeOfLiveRead(ctx, e) }
	}
	return w
}

// changeOfLiveRead is [views.Exchange.Change] for an update of an object that no informer has.
func (c *Client) changeOfLiveRead(ctx context.Context, e *views.Exchange) (before, after object.Map) {
	if c.Client == nil {
		return nil, nil
	}
	for _, read := range c.addressOf(e).copies(reconcileOf(ctx), e.Sent().Version) {
		if stored := object.EmptyLike(read.Object); e.Answer.Into(stored) == nil {
			return contentOrNil(read.Object), contentOrNil(stored)
		}
	}
	return nil, nil
}

func (c *Client) addressOf(e *views.Exchange) Address {
	return Address{client: c, Form: views.Form{Kind: e.Answer.Kind}, Resource: e.Resource, kind: unique.Make(e.Answer.Kind.GroupKind()), Key: client.ObjectKey{Namespace: e.Namespace, Name: e.Name}}
}

func (s *session) loopSubject() loop.Subject {
	at, read := s.reconciled()
	subject := loop.Subject{UID: read.uid, Generation: read.generation}
	if read.generation > 0 && at.view() != nil {
		subject.Edited = func() bool {
			view := at.view()
			if view == nil {
				return true
			}
			now := view.Lookup(at.Key)
			return now == nil || now.GetUID() != read.uid || now.GetGeneration() != read.generation
		}
	}
	return subject
}

// reportApplyConflict names the call of a plain apply that has met another manager's field.
func (c *Client) reportApplyConflict(ctx context.Context, e *views.Exchange, conflicts []ownership.Conflict) {
	if len(conflicts) == 0 || e.DryRun || inApply(ctx) {
		return
	}
	sent := e.Sent()
	content, _ := sent.Content() // Without it, a field has the server's spelling.
	f := report.Finding{Sort: report.ApplyConflict, Kind: kindOf(sent, e.Resource), Object: client.ObjectKey{Namespace: e.Namespace, Name: e.Name}}
	for _, conflict := range conflicts {
		path, err := object.ParsePath(conflict.Path(content))
		if err != nil {
			path = object.Path{strings.TrimPrefix(conflict.Field, ".")}
		}
		f.Fields, f.Writers = append(f.Fields, path), append(f.Writers, conflict.Manager)
	}
	slices.Sort(f.Writers)
	f.Writers = slices.Compact(f.Writers)
	c.reports.Add(ctx, f)
}
