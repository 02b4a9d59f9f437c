package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
	// before has the forms of the deployed revision's objects, if there is one.
	before map[ref]object
}

const hookFailed = "failed"

var errHookFailed = errors.New("failed")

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
	unwatched := isTask(at.kind) && run.objects.watch(ctx, at) == nil
	finished, next := run.progress()
	live, err := run.objects.get(ctx, at)
	if err == nil && next == "" && !run.made(live) {
		if live, err = run.objects.writeHook(ctx, h, at, live, run.before[at.ref], run.mark()); err != nil && !errors.As(err, &waiting{}) {
			return fmt.Errorf("the %s hook: %w", run.event, err)
		}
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
		return rejection{fmt.Errorf("the %s hook %s %w: %s", run.event, at, errHookFailed, cmp.Or(why, "its object is gone"))}
	case phase == release.HookPhaseSucceeded:
		return nil
	case next == "":
		if err := run.store(ctx, finished, string(live.GetUID())); err != nil {
			return err
		}
	}
	return waiting{what: fmt.Sprintf("the %s hook %s", run.event, at), unwatched: unwatched}
}

// writeHook writes a hook's object in the place of earlier, which can be nil, and returns it. previous is the
// form that a revision of this release has for earlier, if any. mark is the run's, or "".
func (c *objectClient) writeHook(ctx context.Context, h hook, at target, earlier *unstructured.Unstructured, previous object, mark string) (*unstructured.Unstructured, error) {
	obj := c.hookObject(h, at, earlier, previous, mark)
	if earlier != nil {
		how, err := c.judgeEarlier(ctx, h, at, earlier)
		switch {
		case err != nil:
			return nil, err
		case how == keepEarlier:
			return earlier, c.leaveEarlier(ctx, at, earlier)
		case how == patchEarlier:
			return earlier, c.write(ctx, change{object: h.object, at: at, live: earlier, previous: previous}, false)
		case how == overwriteEarlier:
			// It may have an immutable field, and a role made for Helm needs no right to update it.
			if err := c.replace(ctx, at, obj); !isRejection(err) {
				return obj, err
			}
		}
		if err := c.delete(ctx, at, earlier, true); err != nil {
			return nil, err
		}
	}
	err := c.create(ctx, at, obj)
	if apierrors.IsAlreadyExists(err) {
		return nil, waiting{what: fmt.Sprintf("an earlier %s to be deleted", at), unwatched: true}
	}
	return obj, err
}

// hookObject returns the object of h as it is sent in the place of earlier, which can be nil.
func (c *objectClient) hookObject(h hook, at target, earlier *unstructured.Unstructured, previous object, mark string) *unstructured.Unstructured {
	marks := map[string]string{attemptAnnotation: mark, releaseNameAnnotation: c.cr.GetName(), releaseNamespaceAnnotation: c.namespace}
	switch {
	case isTask(at.kind):
	case earlier == nil || c.inRelease(earlier) && !isHook(earlier):
		marks[sharedAnnotation] = "false"
	case c.isAnothers(earlier) || !c.inRelease(earlier) && previous.json == nil: // Helm gives a hook's object no marks.
		marks[sharedAnnotation] = "true"
	default:
		marks[sharedAnnotation] = earlier.GetAnnotations()[sharedAnnotation]
	}
	maps.DeleteFunc(marks, func(_, value string) bool { return value == "" })
	obj := h.content()
	obj.SetAnnotations(with(obj.GetAnnotations(), marks))
	if at.kind == jobKind {
		// A Job that failed must not vanish unseen. cleanUp puts this back after a success.
		unstructured.RemoveNestedField(obj.Object, "spec", "ttlSecondsAfterFinished")
	}
	return c.owned(object{json: toJSON(obj.Object)}, at)
}

// leaveEarlier lets an existing object stand for a hook's.
func (c *objectClient) leaveEarlier(ctx context.Context, at target, earlier *unstructured.Unstructured) error {
	if at.kind == crdKind || c.inRelease(earlier) || outlivesRelease(earlier) {
		return nil
	}
	if !c.isAnothers(earlier) {
		c.controller.Warn(c.cr, objectKept, c.secrets.hide(fmt.Sprintf("%s is not replaced by the hook of its name, as %s", at, dataIn(earlier))))
		return nil
	}
	patch := toJSON(map[string]any{"metadata": map[string]any{"annotations": map[string]string{sharedAnnotation: "true"}}})
	_, err := c.send(ctx, at, client.RawPatch(types.MergePatchType, patch))
	return c.ignoreRejections(ctx, err)
}

// cleanUp deletes the object of a hook that has ended if it has policy, and otherwise lets a Job that succeeded expire.
func (run *hookRun) cleanUp(ctx context.Context, h hook, policy release.HookDeletePolicy) error {
	at, err := run.objects.locate(h.object)
	ttl, expires, _ := unstructured.NestedInt64(h.content().Object, "spec", "ttlSecondsAfterFinished")
	if err != nil || at.kind == crdKind || !h.has(policy) && (!expires || at.kind != jobKind || policy == release.HookFailed) {
		return err
	}
	live, err := run.objects.get(ctx, at)
	if live == nil || !run.objects.mayExpire(live) {
		return err
	}
	if h.has(policy) {
		return run.objects.delete(ctx, at, live, true)
	}
	patch := fmt.Appendf(nil, `{"spec":{"ttlSecondsAfterFinished":%d}}`, ttl)
	// A role made for Helm needs no right to patch a hook.
	if _, err = run.objects.send(ctx, at, client.RawPatch(types.MergePatchType, patch)); isRejection(err) {
		return nil
	}
	return err
}

// awaitHooks returns a wait while a hook of an attempt that is being given up is running. It may be a
// migration, which must not be cut short. With started, one that has no running Pod does not count.
func (c *objectClient) awaitHooks(ctx context.Context, attempt *revision, started bool) error {
	for _, o := range hookObjects(attempt.Release) {
		at, err := c.locate(o)
		if err != nil || !isTask(at.kind) {
			continue
		}
		c.watch(ctx, at)
		live, err := c.get(ctx, at)
		if err != nil && !isRejection(err) {
			return err
		}
		if live != nil && c.inRelease(live) && isRunning(live) && (!started || hasRunningPod(live)) {
			return c.awaitHook(ctx, at)
		}
	}
	return nil
}

// awaitHook returns the wait for a running hook that is not this attempt's.
func (c *objectClient) awaitHook(ctx context.Context, at target) error {
	informer := c.watch(ctx, at)
	return waiting{what: fmt.Sprintf("the hook %s of an earlier attempt; delete it to go on at once", at), unwatched: informer == nil || informer.find(at.ref) == nil}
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

// isTask reports whether a hook of a kind runs, and so takes time and can fail.
func isTask(kind schema.GroupKind) bool { return kind == jobKind || kind == podKind }

func isRunning(live *unstructured.Unstructured) bool {
	phase, _ := hookPhase(live)
	return phase == release.HookPhaseRunning && live.GetDeletionTimestamp() == nil
}

// hasRunningPod reports whether a Job has a ready Pod, or a Pod has started.
func hasRunningPod(live *unstructured.Unstructured) bool {
	ready, _, _ := unstructured.NestedInt64(live.Object, "status", "ready")
	phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
	return ready > 0 || phase == string(corev1.PodRunning)
}
