package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// hookGrace is how long a running hook holds up the attempt that would replace its own.
const hookGrace = 5 * time.Minute

var (
	jobKind = schema.GroupKind{Group: "batch", Kind: "Job"}
	podKind = schema.GroupKind{Kind: "Pod"}
)

// hookRun is the hooks of one event in one attempt.
//
// The record's hook annotation has its progress: the number of hooks that have finished,
// and then "/" and the UID of the next one's object once that runs, or "/failed". Each object
// also carries the run's mark, for a process that is killed before it stores the UID.
type hookRun struct {
	objects *objectClient
	history *history
	record  *revision
	event   release.HookEvent
	hooks   []hook
	// outdated means that a newer spec is waiting, so a hook that outlasts hookGrace has failed.
	outdated bool
}

const hookFailed = "failed"

type hook struct {
	*release.Hook
	object
}

func (h hook) has(policy release.HookDeletePolicy) bool {
	return slices.Contains(h.DeletePolicies, policy) || len(h.DeletePolicies) == 0 && policy == release.HookBeforeHookCreation
}

func hasHooks(r *release.Release, event release.HookEvent) bool {
	return slices.ContainsFunc(r.Hooks, func(h *release.Hook) bool { return slices.Contains(h.Events, event) })
}

// hooksFor returns the hooks of an event in Helm's order. It parses no others.
func hooksFor(r *release.Release, event release.HookEvent) ([]hook, error) {
	var hooks []hook
	for _, h := range r.Hooks {
		if !slices.Contains(h.Events, event) {
			continue
		}
		objects, err := parseHook(h, r.Version)
		if err != nil {
			return nil, rejection{err}
		}
		for _, o := range objects {
			hooks = append(hooks, hook{h, o})
		}
	}
	slices.SortStableFunc(hooks, func(a, b hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), strings.Compare(a.Name, b.Name))
	})
	return hooks, nil
}

func (run *hookRun) mark() string {
	return run.record.annotation(attemptAnnotation) + "/" + string(run.event)
}

func (run *hookRun) made(live *unstructured.Unstructured) bool {
	return live != nil && live.GetAnnotations()[attemptAnnotation] == run.mark()
}

func (run *hookRun) progress() (finished int, next string) {
	number, next, _ := strings.Cut(run.record.annotation(hookAnnotation), "/")
	finished, _ = strconv.Atoi(number)
	return max(0, finished), next
}

func (run *hookRun) store(ctx context.Context, finished int, next string) error {
	run.record.annotate(hookAnnotation, strings.TrimSuffix(fmt.Sprintf("%d/%s", finished, next), "/"))
	return run.history.save(ctx, run.record)
}

// advance takes the run as far as it can go without waiting.
func (run *hookRun) advance(ctx context.Context) error {
	for finished, _ := run.progress(); finished < len(run.hooks); finished++ {
		err := run.advanceHook(ctx, run.hooks[finished])
		// In a namespace that is being deleted it can never run, and would hold that up for ever.
		if err == nil || run.objects.isDeleted() && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			err = run.store(ctx, finished+1, "")
		}
		if err != nil {
			return err
		}
	}
	for _, h := range slices.Backward(run.hooks) {
		if err := run.cleanUp(ctx, h, release.HookSucceeded); err != nil {
			return err
		}
	}
	return nil
}

// advanceHook starts h, the next hook, unless that has been done, and returns nil if it has finished.
func (run *hookRun) advanceHook(ctx context.Context, h hook) error {
	at, err := run.objects.locate(h.object)
	if err != nil {
		return err
	}
	unwatched := (at.kind == jobKind || at.kind == podKind) && run.objects.watch(ctx, at) == nil
	finished, next := run.progress()
	live, err := run.objects.get(ctx, at)
	if err == nil && next == "" && !run.made(live) {
		live, err = run.start(ctx, h, at, live)
	}
	if err != nil {
		return err
	}
	phase, why := release.HookPhaseSucceeded, "" // As in Helm, a deletion ends the hook.
	if live != nil && (next == "" || next == string(live.GetUID()) || run.made(live)) {
		phase, why = hookPhase(live)
	}
	switch {
	case phase == release.HookPhaseFailed || next == hookFailed:
		// This is stored first, as the object's deletion would read as a success.
		if next != hookFailed {
			if err := run.store(ctx, finished, hookFailed); err != nil {
				return err
			}
		}
		if err := run.cleanUp(ctx, h, release.HookFailed); err != nil && !isRejection(err) {
			return err
		}
		h.LastRun.Phase = release.HookPhaseFailed
		return rejection{fmt.Errorf("the %s hook %s failed: %s", run.event, at, cmp.Or(why, "its object is gone"))}
	case phase == release.HookPhaseSucceeded:
		return nil
	case run.outdated && !isUnderWay(live):
		return rejection{fmt.Errorf("the %s hook %s has run for over %s, and a newer spec is waiting", run.event, at, hookGrace)}
	case next == "":
		if err := run.store(ctx, finished, string(live.GetUID())); err != nil {
			return err
		}
	}
	return waiting{what: fmt.Sprintf("the %s hook %s", run.event, at), unwatched: unwatched}
}

// start creates a hook's object, in the place of earlier if that is not nil.
func (run *hookRun) start(ctx context.Context, h hook, at target, earlier *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	c := run.objects
	if earlier != nil {
		if at.kind == crdKind {
			return earlier, nil // Deleting it would delete every object of its kind.
		}
		// Two releases whose hooks share a name would otherwise delete each other's.
		if isUnderWay(earlier) && run.isOfAnotherRelease(earlier) {
			return nil, waiting{what: fmt.Sprintf("%s, a hook of another release", at), unwatched: true}
		}
		// Helm fails here, on every attempt, without that policy.
		if !h.has(release.HookBeforeHookCreation) {
			switch {
			case !c.inRelease(earlier):
				return nil, rejection{fmt.Errorf("the %s hook %s exists and is not part of this release", run.event, at)}
			case at.kind == jobKind || at.kind == podKind || earlier.GetDeletionTimestamp() != nil:
			case isKept(earlier):
				return earlier, nil
			case !h.has(release.HookSucceeded):
				// No policy allows its deletion, and it may hold data.
				return earlier, c.write(ctx, change{object: h.object, at: at, live: earlier}, false)
			}
		}
		if err := c.delete(ctx, at, earlier); err != nil {
			return nil, err
		}
	}
	obj := c.owned(h.object, at)
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{
		attemptAnnotation: run.mark(), releaseNameAnnotation: c.cr.GetName(), releaseNamespaceAnnotation: c.namespace,
	}))
	if at.kind == jobKind {
		// A Job that failed must not vanish unseen. cleanUp puts this back.
		unstructured.RemoveNestedField(obj.Object, "spec", "ttlSecondsAfterFinished")
	}
	err := c.create(ctx, at, obj)
	if apierrors.IsAlreadyExists(err) {
		return nil, waiting{what: fmt.Sprintf("an earlier %s to be deleted", at), unwatched: true}
	} else if err != nil {
		return nil, fmt.Errorf("the %s hook: %w", run.event, err)
	}
	return obj, nil
}

func (run *hookRun) isOfAnotherRelease(live *unstructured.Unstructured) bool {
	return !run.objects.inRelease(live) && live.GetAnnotations()[attemptAnnotation] != ""
}

// cleanUp deletes the object of a hook that has ended if it has policy, and otherwise lets a Job expire.
func (run *hookRun) cleanUp(ctx context.Context, h hook, policy release.HookDeletePolicy) error {
	at, err := run.objects.locate(h.object)
	ttl, expires, _ := unstructured.NestedInt64(h.content().Object, "spec", "ttlSecondsAfterFinished")
	if err != nil || at.kind == crdKind || !h.has(policy) && (!expires || at.kind != jobKind) {
		return err
	}
	live, err := run.objects.get(ctx, at)
	if live == nil || run.isOfAnotherRelease(live) {
		return err
	}
	if h.has(policy) {
		return run.objects.delete(ctx, at, live)
	}
	patch := fmt.Appendf(nil, `{"spec":{"ttlSecondsAfterFinished":%d}}`, ttl)
	// A role made for Helm needs no right to patch a hook.
	if _, err = run.objects.send(ctx, at, client.RawPatch(types.MergePatchType, patch)); isRejection(err) {
		return nil
	}
	return err
}

// awaitRunning waits for the running hook of an attempt that is being given up. It may
// be a migration, which should not be cut short; or it may be stuck, so not for long.
func (run *hookRun) awaitRunning(ctx context.Context) error {
	for _, h := range run.hooks {
		at, err := run.objects.locate(h.object)
		if err != nil || at.kind != jobKind && at.kind != podKind {
			continue
		}
		unwatched := run.objects.watch(ctx, at) == nil
		if live, err := run.objects.get(ctx, at); err != nil && !isRejection(err) {
			return err
		} else if run.made(live) && isUnderWay(live) {
			return waiting{what: fmt.Sprintf("the %s hook %s of an earlier attempt; delete it to go on at once", run.event, at), unwatched: unwatched}
		}
	}
	return nil
}

// hookPhase judges a hook's object. As in Helm, only Jobs and Pods take time.
func hookPhase(live *unstructured.Unstructured) (phase release.HookPhase, why string) {
	status, _ := live.Object["status"].(map[string]any)
	reason := func(fields map[string]any) string {
		reason, _ := fields["reason"].(string)
		message, _ := fields["message"].(string)
		return cmp.Or(strings.Trim(reason+": "+message, ": "), "see its logs")
	}
	switch live.GroupVersionKind().GroupKind() {
	case jobKind:
		conditions, _ := status["conditions"].([]any)
		for _, item := range conditions {
			switch condition, _ := item.(map[string]any); {
			case condition["status"] != "True":
			case condition["type"] == "Complete":
				return release.HookPhaseSucceeded, ""
			case condition["type"] == "Failed":
				return release.HookPhaseFailed, reason(condition)
			}
		}
		return release.HookPhaseRunning, ""
	case podKind:
		if status["phase"] == string(corev1.PodFailed) {
			return release.HookPhaseFailed, reason(status)
		}
		if status["phase"] != string(corev1.PodSucceeded) {
			return release.HookPhaseRunning, ""
		}
	}
	return release.HookPhaseSucceeded, ""
}

// isUnderWay reports whether a hook's object is running, and not yet taken to be stuck.
func isUnderWay(live *unstructured.Unstructured) bool {
	phase, _ := hookPhase(live)
	return phase == release.HookPhaseRunning && time.Since(live.GetCreationTimestamp().Time) < hookGrace
}
