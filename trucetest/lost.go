package trucetest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/truce-k8s/truce/internal/live/exact"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

// NoLostUpdates fails the test if, from now to its end, a write through [Env.Config], or
// a fork's, undoes a change that its process had not been sent. That is how a patch or
// update with no resourceVersion drops another writer's finalizer, owner, condition, taint
// or other keyed list item, brings a removed one back, or reverts one. It works on any
// client, and [Cluster.Explore] calls it in every schedule.
//
// What the process had been sent, by a watch, a read or an answer, it may have undone on
// purpose, so that passes. To force a loss, let the rival write in [Env.Before], or
// while [Events.Hold] lasts. Applies pass too, as does a write that removes several
// finalizers and leaves none, which is taken to mean them all.
func (e *Env) NoLostUpdates() {
	e.t.Helper()
	check := e.losses
	if check.on.Swap(true) {
		return
	}
	e.t.Cleanup(func() {
		e.t.Helper()
		check.mu.Lock()
		defer check.mu.Unlock()
		if check.failure != "" {
			e.t.Errorf("trucetest: %s\n%s", check.failure, check.env.timeline())
		}
	})
}

// A lossCheck is shared by an Env and its forks.
type lossCheck struct {
	on     atomic.Bool
	server dynamic.Interface

	mu sync.Mutex
	// failure is the first, and env the process that it concerns.
	failure string
	env     *Env
}

func (c *lossCheck) fail(env *Env, failure string) {
	env.journal.note("test", failure)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == "" {
		c.failure, c.env = failure, env
	}
}

// lossTransport is on the server's side of the faults, where a write whose response is lost still has one.
type lossTransport struct {
	env    *Env
	seen   *seenVersions
	prefix wire.Prefix
	next   http.RoundTripper
}

func (t lossTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t lossTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ok := parseWhole(t.prefix, req)
	if !ok || !target.Verb.IsWrite() || target.DryRun {
		return t.next.RoundTrip(req)
	}
	check := t.env.losses
	w := &unlockedWrite{Target: target, strategic: req.Header.Get("Content-Type") == string(types.StrategicMergePatchType)}
	w.bases, _ = req.Context().Value(basesKey{}).([]string)
	checked := check.on.Load() && len(w.bases) > 0 && isUnlocked(req, target)
	ctx := t.env.t.Context()
	if checked {
		w.server = check.server.Resource(target.Resource).Namespace(target.Namespace)
		w.earlier, w.earlierErr = w.server.Get(ctx, target.Name, metav1.GetOptions{})
	}

	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	answer, err := peek(resp)
	if err != nil {
		return nil, err
	}
	t.seen.note(target, wire.FieldManager(req), answer)
	if !checked {
		return resp, nil
	}
	name := fmt.Sprintf("%s %s %s", target.Verb, path.Join(target.Resource.Resource, target.Subresource), safe.Text(target.Name))
	// The test may end as soon as it sees the write.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.env.Timeout)
	defer cancel()
	if losses, err := w.losses(ctx, answer); err != nil && t.env.t.Context().Err() == nil {
		check.fail(t.env, fmt.Sprintf("cannot tell whether %s lost an update: %v", name, err))
	} else if len(losses) > 0 {
		check.fail(t.env, fmt.Sprintf("lost update: %s had no lock, and %s", name, strings.Join(losses, ", and ")))
	}
	return resp, nil
}

// isUnlocked reports whether req can replace a list, whatever the object's version.
func isUnlocked(req *http.Request, target wire.Target) bool {
	applies := strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch")
	return (target.Verb == wire.Update || target.Verb == wire.Patch && !applies) && wire.RequestBody(req).Lock() == ""
}

type unlockedWrite struct {
	wire.Target
	strategic bool
	bases     []string
	server    dynamic.ResourceInterface
	// earlier was read just before the write was sent.
	earlier    *unstructured.Unstructured
	earlierErr error
}

// losses reads the versions around the write from the server's history, all in one
// encoding, and describes what the write undid.
func (w *unlockedWrite) losses(ctx context.Context, answer wire.Body) ([]string, error) {
	version, err := strconv.ParseUint(answer.Version, 10, 64)
	if err != nil || w.earlierErr != nil {
		return nil, errors.Join(err, ignoreNoHistory(w.earlierErr))
	}
	var before, after *unstructured.Unstructured
	switch {
	case wire.Deletes(answer.Metadata()):
		// Nothing was stored, as the object went with its last finalizer.
		before, after = w.earlier, w.earlier.DeepCopy()
		after.SetFinalizers(nil)
	case answer.Version == w.earlier.GetResourceVersion():
		return nil, nil
	default:
		if before, err = exact.At(ctx, w.server, w.Name, strconv.FormatUint(version-1, 10)); err != nil || before == nil {
			return nil, ignoreNoHistory(err)
		}
	}
	if overlay.Reached(w.bases[len(w.bases)-1], before.GetResourceVersion()) {
		return nil, nil
	}
	if after == nil {
		if after, err = exact.At(ctx, w.server, w.Name, answer.Version); err != nil || after == nil {
			return nil, ignoreNoHistory(err)
		}
	}
	var bases []*unstructured.Unstructured
	for _, version := range w.bases {
		base, err := exact.At(ctx, w.server, w.Name, version)
		if err != nil {
			return nil, ignoreNoHistory(err)
		}
		bases = append(bases, base)
	}
	bases = slices.DeleteFunc(bases, func(base *unstructured.Unstructured) bool { return base == nil })
	return undoneItems(bases, before, after, w.strategic), nil
}

// ignoreNoHistory passes a write to an object that did not exist, or whose past is compacted.
func ignoreNoHistory(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return err
}
