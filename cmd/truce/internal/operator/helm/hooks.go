package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

// waiting is no failure: it ends a pass that a later one will take up.
type waiting struct{ what string }

func (w waiting) Error() string { return "Waiting for " + w.what }

// hookRun is the hooks of one event in one attempt. Their objects carry its mark
// and stay until the run's end is stored, so they are the record of its progress.
type hookRun struct {
	event release.HookEvent
	mark  string
	hooks []hook
}

type hook struct {
	*release.Hook
	object
}

func newHookRun(r *release.Release, event release.HookEvent, attempt string) (hookRun, error) {
	run := hookRun{event: event, mark: attempt + "/" + string(event)}
	for _, h := range r.Hooks {
		if !slices.Contains(h.Events, event) {
			continue
		}
		objects, err := parseHook(h, r.Version)
		if err != nil {
			return hookRun{}, err
		}
		for _, o := range objects {
			run.hooks = append(run.hooks, hook{h, o})
		}
	}
	slices.SortStableFunc(run.hooks, func(a, b hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), strings.Compare(a.Name, b.Name))
	})
	return run, nil
}

func (run hookRun) made(live *unstructured.Unstructured) bool {
	return live != nil && live.GetAnnotations()[attemptAnnotation] == run.mark
}

func (h hook) has(policy release.HookDeletePolicy) bool {
	return slices.Contains(h.DeletePolicies, policy) || len(h.DeletePolicies) == 0 && policy == release.HookBeforeHookCreation
}

// runHooks takes a run as far as it can go without waiting.
func (p *pass) runHooks(ctx context.Context, run hookRun) error {
	for _, h := range run.hooks {
		err := p.runHook(ctx, run, h)
		if p.cr.GetDeletionTimestamp() != nil && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			continue // It can never run, and would hold up the namespace for ever.
		}
		if isRejection(err) {
			h.LastRun.Phase = release.HookPhaseFailed
			if err := p.clearHooks(ctx, run); err != nil && !isRejection(err) {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) runHook(ctx context.Context, run hookRun, h hook) error {
	at, err := p.locate(h.object)
	if err != nil {
		return err
	}
	if at.kind == jobKind || at.kind == podKind {
		p.unwatched = p.mirrors.ofObjects(ctx, at, p.chartName) == nil
	}
	live, err := p.get(ctx, at)
	if err == nil && !run.made(live) {
		live, err = p.startHook(ctx, run, h, at, live)
	}
	if err != nil {
		return err
	}
	phase, why := hookPhase(live)
	h.LastRun = release.HookExecution{StartedAt: live.GetCreationTimestamp().Time, Phase: phase}
	switch phase {
	case release.HookPhaseRunning:
		return waiting{fmt.Sprintf("the %s hook %s", run.event, at)}
	case release.HookPhaseFailed:
		err = rejection{fmt.Errorf("the %s hook %s failed: %s", run.event, at, why)}
	}
	h.LastRun.CompletedAt = time.Now()
	return err
}

// startHook creates a hook's object, in the place of earlier if that is not nil.
func (p *pass) startHook(ctx context.Context, run hookRun, h hook, at target, earlier *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if earlier != nil {
		if at.kind == crdKind {
			return earlier, nil // Deleting it would delete every object of its kind.
		}
		// Two releases whose hooks share a name would otherwise delete each other's without end.
		if isUnderWay(earlier) && !p.inRelease(earlier) && earlier.GetAnnotations()[attemptAnnotation] != "" {
			p.unwatched = true
			return nil, waiting{fmt.Sprintf("%s, a hook of another release", at)}
		}
		if !h.has(release.HookBeforeHookCreation) {
			switch {
			case !p.inRelease(earlier):
				return nil, rejection{fmt.Errorf("the %s hook %s exists and is not part of this release", run.event, at)}
			case at.kind == jobKind || at.kind == podKind || earlier.GetDeletionTimestamp() != nil:
			case isKept(earlier):
				return earlier, nil
			case !h.has(release.HookSucceeded):
				// No policy allows its deletion, and it may hold data.
				return earlier, p.apply(ctx, change{object: h.object, at: at, live: earlier})
			}
		}
		if err := p.delete(ctx, earlier, at); err != nil {
			return nil, err
		}
	}
	obj := p.marked(h.object, at)
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{attemptAnnotation: run.mark}))
	if at.kind == jobKind {
		// It must not vanish before its outcome is known. clearHooks puts this back.
		unstructured.RemoveNestedField(obj.Object, "spec", "ttlSecondsAfterFinished")
	}
	switch err := p.client.Create(ctx, obj); {
	case apierrors.IsAlreadyExists(err):
		p.unwatched = true
		return nil, waiting{fmt.Sprintf("an earlier %s to be deleted", at)}
	case err != nil:
		return nil, fmt.Errorf("creating the %s hook %s: %w", run.event, at, err)
	case at.kind == crdKind:
		return obj, p.awaitKind(ctx, obj)
	}
	return obj, nil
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

// eachMade calls visit for the objects that a run has made, last first.
func (p *pass) eachMade(ctx context.Context, run hookRun, visit func(hook, target, *unstructured.Unstructured) error) error {
	for _, h := range slices.Backward(run.hooks) {
		at, err := p.locate(h.object)
		if meta.IsNoMatchError(err) || at.kind == crdKind {
			continue
		}
		var live *unstructured.Unstructured
		if err == nil {
			live, err = p.get(ctx, at)
		}
		if err == nil && run.made(live) {
			err = visit(h, at, live)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// clearHooks follows the delete policies of a run that has ended.
func (p *pass) clearHooks(ctx context.Context, run hookRun) error {
	return p.eachMade(ctx, run, func(h hook, at target, live *unstructured.Unstructured) error {
		phase, _ := hookPhase(live)
		if phase == release.HookPhaseSucceeded && h.has(release.HookSucceeded) || phase == release.HookPhaseFailed && h.has(release.HookFailed) {
			return p.delete(ctx, live, at)
		}
		ttl, ok, _ := unstructured.NestedInt64(h.content().Object, "spec", "ttlSecondsAfterFinished")
		if !ok || at.kind != jobKind {
			return nil
		}
		patch := fmt.Appendf(nil, `{"spec":{"ttlSecondsAfterFinished":%d}}`, ttl)
		return client.IgnoreNotFound(p.client.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch)))
	})
}

// awaitHooks waits for a hook of an attempt that is being given up. It may be a
// migration, which should not be cut short; or it may be stuck, so not for long.
func (p *pass) awaitHooks(ctx context.Context, attempt *revision) error {
	for _, event := range []release.HookEvent{release.HookPreInstall, release.HookPostInstall, release.HookPreUpgrade, release.HookPostUpgrade} {
		run, err := newHookRun(attempt.Release, event, attempt.note(attemptAnnotation))
		if err != nil {
			return err
		}
		err = p.eachMade(ctx, run, func(_ hook, at target, live *unstructured.Unstructured) error {
			if isUnderWay(live) {
				return waiting{fmt.Sprintf("the %s hook %s of an earlier attempt; delete it to go on at once", event, at)}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
