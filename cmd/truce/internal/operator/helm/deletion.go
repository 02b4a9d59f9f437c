package helm

// This file has the rule for deleting a chart's objects, and the only request that deletes one.
//
// An object is deleted only if a revision names it, the resource holds that revision's
// release, and the object carries the release's marks. One that only an unfinished or failed
// attempt names must also have been created by that attempt. To get past a failure, nothing
// that holds data is deleted. A hook's object is left while it runs, or if other releases use it.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// candidate is an object that a release no longer needs.
type candidate struct {
	object
	// attempt is the revision that names the object, or nil if that revision was deployed.
	attempt *revision
	// recovery means that nobody asked for the deletion: it undoes or corrects a failed attempt.
	recovery bool
}

// retired returns objects of a deployed revision that an upgrade drops or an uninstall removes.
func retired(objects []object) []candidate {
	all := make([]candidate, len(objects))
	for i, o := range objects {
		all[i] = candidate{object: o}
	}
	return all
}

// abandoned returns objects of an attempt whose resource is being deleted.
func abandoned(attempt *revision, objects []object) []candidate {
	all := retired(objects)
	for i := range all {
		all[i].attempt = attempt
	}
	return all
}

// undone returns objects of an attempt that is being rolled back or replaced.
func undone(attempt *revision, objects []object) []candidate {
	all := abandoned(attempt, objects)
	for i := range all {
		all[i].recovery = true
	}
	return all
}

// verdict is what becomes of a candidate. The zero value leaves it as it is.
type verdict struct {
	delete bool
	// keptBecause says why an object of the release must stay, as in "it is bound to a volume".
	keptBecause string
}

// judge applies the rule. live is the candidate as the server has it.
func (c *objectClient) judge(ctx context.Context, o candidate, at target, live *unstructured.Unstructured) (verdict, error) {
	hook := isHook(o.content())
	switch {
	case !c.inRelease(live):
		return verdict{}, nil
	case isKept(live):
		return verdict{keptBecause: "it is marked to be kept"}, nil
	case hook && isShared(live):
		return verdict{keptBecause: "other releases use it"}, nil
	case hook && isStorage(at.kind):
		return verdict{}, nil
	case hook && !isTask(at.kind) && live.GetAnnotations()[sharedAnnotation] == "" && !c.controller.CanReference(c.cr, at.namespace):
		// Other releases may use this object. Without a record of that, delete it only where operator-sdk would have:
		// where it could have an owner reference.
		return verdict{}, nil
	case o.attempt != nil && !o.attempt.created(o.object, live):
		return verdict{keptBecause: "the attempt did not create it"}, nil
	case !o.recovery:
		return verdict{delete: true}, nil
	case hook && isRunning(live):
		return verdict{}, c.awaitHook(ctx, at)
	}
	why, err := c.dataOfAttempt(ctx, o.attempt, live)
	return verdict{delete: why == "" && err == nil, keptBecause: why}, err
}

// eachCandidate calls visit with the verdict on each of candidates that exists and that spare does
// not name. Of two that name one object, the first counts. It goes on after an error, and returns them all.
func (c *objectClient) eachCandidate(ctx context.Context, candidates []candidate, spare []object, visit func(candidate, target, *unstructured.Unstructured, verdict) error) []error {
	done, err := c.index(spare)
	if err != nil {
		return []error{err}
	}
	var failures []error
	for _, o := range candidates {
		at, err := c.locateAnyVersion(o.object)
		if _, skip := done[at.ref]; skip || meta.IsNoMatchError(err) {
			continue
		}
		done[at.ref] = o.object
		delete(c.seen, at.ref)
		var live *unstructured.Unstructured
		if err == nil && !isKept(o.content()) {
			live, err = c.get(ctx, at)
		}
		if live != nil {
			var v verdict
			if v, err = c.judge(ctx, o, at, live); err == nil {
				err = visit(o, at, live, v)
			}
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

// carryOut acts on a verdict.
func (c *objectClient) carryOut(ctx context.Context, o candidate, at target, live *unstructured.Unstructured, v verdict) error {
	switch {
	case v.delete:
		return c.delete(ctx, at, live, o.recovery)
	case v.keptBecause == "":
		return nil
	}
	if o.attempt != nil {
		c.controller.Warn(c.cr, objectKept, c.secrets.hide(fmt.Sprintf("%s is not deleted, as %s", at, v.keptBecause)))
	}
	return c.disown(ctx, at, live)
}

// prune deletes those of candidates that the rule allows. As in Helm's upgrade,
// an object whose deletion the server refuses is left, and is no error.
func (c *objectClient) prune(ctx context.Context, candidates []candidate, spare []object) error {
	return c.ignoreRejections(ctx, c.eachCandidate(ctx, candidates, spare, func(o candidate, at target, live *unstructured.Unstructured, v verdict) error {
		return c.carryOut(ctx, o, at, live, v)
	})...)
}

func (c *objectClient) ignoreRejections(ctx context.Context, failures ...error) error {
	return errors.Join(slices.DeleteFunc(failures, func(err error) bool {
		if isRejection(err) {
			log.FromContext(ctx).Info("Warning: leaving an object as it is", "cause", c.secrets.hide(err.Error()))
		}
		return isRejection(err)
	})...)
}

// succession is how a hook's object takes the place of an earlier one of its name.
type succession int

const (
	keepEarlier succession = iota
	patchEarlier
	overwriteEarlier
	deleteEarlier
)

// judgeEarlier applies the rule to what has the name of h's object. Helm deletes
// that under the policy before-hook-creation, whosever it is, and fails under any other.
func (c *objectClient) judgeEarlier(ctx context.Context, h hook, at target, earlier *unstructured.Unstructured) (succession, error) {
	replaces, ours, anothers, data := h.has(release.HookBeforeHookCreation), c.inRelease(earlier), c.isAnothers(earlier), dataIn(earlier) != ""
	switch {
	case at.kind == crdKind:
		return keepEarlier, nil
	case isRunning(earlier) && anothers:
		return 0, waiting{what: fmt.Sprintf("%s, a hook of another release", at), unwatched: true}
	case isRunning(earlier):
		return 0, c.awaitHook(ctx, at)
	case !ours && (!replaces || anothers && !isHook(earlier)):
		return 0, rejection{fmt.Errorf("the hook %s exists and is not part of this release", at)}
	case isTask(at.kind) || earlier.GetDeletionTimestamp() != nil:
		return deleteEarlier, nil
	case data && !ours && (anothers || !isHook(earlier)), !replaces && isKept(earlier):
		return keepEarlier, nil
	case data, !replaces && !h.has(release.HookSucceeded):
		return patchEarlier, nil
	case anothers:
		return overwriteEarlier, nil // That release needs it at every moment.
	}
	return deleteEarlier, nil
}

// mayExpire applies the rule to what has the name of a hook's object when the hook's own policy would delete it.
// A hook's Job may have replaced it, and so removed its marks.
func (c *objectClient) mayExpire(live *unstructured.Unstructured) bool {
	return c.inRelease(live) || !c.isAnothers(live) && dataIn(live) == "" && !isRunning(live)
}

// delete is for an object that the rule has been applied to. keepLogs is for a hook that may have failed.
func (c *objectClient) delete(ctx context.Context, at target, live *unstructured.Unstructured, keepLogs bool) error {
	if live.GetDeletionTimestamp() != nil {
		return nil
	}
	propagation, same := metav1.DeletePropagationBackground, client.Preconditions{UID: new(live.GetUID())}
	if at.kind == claimKind && dataIn(live) == "" {
		same.ResourceVersion = new(live.GetResourceVersion()) // It must not be bound between the verdict and this.
	}
	if keepLogs {
		if kept, err := c.keepFailedPods(ctx, at, live); err != nil {
			return err
		} else if kept {
			propagation = metav1.DeletePropagationOrphan
		}
	}
	return writeError("deleting", at, client.IgnoreNotFound(c.client.Delete(ctx, live, same, client.PropagationPolicy(propagation))))
}

// disown takes the resource's owner reference from an object that must stay, or the garbage collector would delete it in the end.
func (c *objectClient) disown(ctx context.Context, at target, live *unstructured.Unstructured) error {
	others := slices.DeleteFunc(live.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == c.cr.GetUID() })
	if len(others) == len(live.GetOwnerReferences()) {
		return nil
	}
	delete(c.seen, at.ref)
	patch := toJSON(map[string]any{"metadata": map[string]any{"resourceVersion": live.GetResourceVersion(), "ownerReferences": others}})
	_, err := c.send(ctx, at, client.RawPatch(types.MergePatchType, patch))
	if apierrors.IsConflict(err) {
		if live, err = c.get(ctx, at); live != nil {
			return c.disown(ctx, at, live)
		}
	}
	return client.IgnoreNotFound(err)
}

// disownAll is disown for those of objects that exist.
func (c *objectClient) disownAll(ctx context.Context, objects []object) error {
	var failures []error
	for _, o := range c.lastForms(objects) {
		at, err := c.locateAnyVersion(o)
		var live *unstructured.Unstructured
		if err == nil {
			live, err = c.get(ctx, at)
		}
		if live != nil {
			err = c.disown(ctx, at, live)
		}
		failures = append(failures, err)
	}
	return c.ignoreRejections(ctx, failures...)
}
