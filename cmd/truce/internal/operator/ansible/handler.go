package ansible

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	annotationPrefix = "ansible.sdk.operatorframework.io/"
	// statusLimit bounds the last status write, which shutdown does not cancel.
	statusLimit = 30 * time.Second
)

// A handler runs one watch.
type handler struct {
	*watch
	*services
	c *operator.Controller
	// sweep removes the output that an earlier process left in --runner-dir. It
	// waits for the Lease, as replicas may share that folder, and runs before the first run.
	sweep func()

	// begun has the last run of each resource, as a revision.
	begun sync.Map
	// watched has the kinds whose events reach this watch, each with a func() bool that sees to it once.
	watched sync.Map
}

// A revision is one spec of one resource.
type revision struct {
	uid        types.UID
	generation int64
}

func revisionOf(cr *unstructured.Unstructured) revision {
	return revision{cr.GetUID(), cr.GetGeneration()}
}

func (h *handler) Setup(ctx context.Context, c *operator.Controller) (operator.Policy, error) {
	h.c = c
	aliasController(c.Watch)
	policy := operator.Policy{
		PeriodAnnotation: annotationPrefix + "reconcile-period",
		Triggers:         h.triggers,
		Workers:          h.workers,
		NoStatus:         !h.manageStatus,
	}
	if h.finalizer != "" {
		policy.Finalizers = []string{h.finalizer}
	}
	h.sweep = sync.OnceFunc(func() { os.RemoveAll(string(h.folderOf(types.NamespacedName{}))) })
	return policy, errors.Join(h.start(ctx, c), c.Manager.Add(manager.RunnableFunc(func(context.Context) error {
		h.sweep()
		return nil
	})))
}

func (h *handler) triggers(before, after *unstructured.Unstructured) bool {
	switch {
	case h.watchAnnotations && !maps.Equal(before.GetAnnotations(), after.GetAnnotations()):
		return true
	case after.GetGeneration() == 0:
		return !reflect.DeepEqual(h.withoutOwnWrites(before), h.withoutOwnWrites(after))
	}
	// A write's response can show a generation before its event does.
	last, _ := h.begun.Load(client.ObjectKeyFromObject(after))
	begun, _ := last.(revision)
	return before.GetGeneration() != after.GetGeneration() && (begun.uid != after.GetUID() || begun.generation < after.GetGeneration())
}

// withoutOwnWrites keeps a kind that has no generation from running for ever.
func (h *handler) withoutOwnWrites(cr *unstructured.Unstructured) map[string]any {
	cr = cr.DeepCopy()
	cr.SetResourceVersion("")
	cr.SetManagedFields(nil)
	cr.SetFinalizers(append([]string{}, slices.DeleteFunc(cr.GetFinalizers(), func(name string) bool { return name == h.finalizer })...))
	if h.manageStatus {
		removeOwnConditions(operator.StatusOf(cr))
	}
	return cr.Object
}

func (h *handler) Sync(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	return h.reconcile(ctx, cr, h.main)
}

func (h *handler) Finalize(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	return h.reconcile(ctx, cr, h.cleanup)
}

func (h *handler) Forget(key types.NamespacedName) {
	// A key that has not run may be any text from a dependent's owner marks, such as "../..".
	if _, ran := h.begun.LoadAndDelete(key); !ran {
		return
	}
	dir := string(h.folderOf(key))
	os.RemoveAll(dir)
	if key.Namespace != "" {
		os.Remove(filepath.Dir(dir)) // Only if it is empty.
	}
}

func (h *handler) folderOf(key types.NamespacedName) folder {
	kind := h.c.Kind
	return folder(filepath.Join(h.runner, kind.Group, kind.Version, kind.Kind, key.Namespace, key.Name))
}

func (h *handler) reconcile(ctx context.Context, cr *unstructured.Unstructured, p play) (operator.Result, error) {
	h.running.RLock()
	defer h.running.RUnlock()
	if h.open.Err() != nil || ctx.Err() != nil {
		return operator.Result{}, context.Canceled
	}
	h.sweep()
	key := client.ObjectKeyFromObject(cr)
	if last, ok := h.begun.Swap(key, revisionOf(cr)); ok && last.(revision).uid != cr.GetUID() {
		os.RemoveAll(string(h.folderOf(key)))
	}

	_, periodErr := h.c.Period(cr)
	vars, varsErr := h.extraVars(cr)
	if err := errors.Join(periodErr, varsErr); err != nil {
		return operator.Result{}, h.failToStart(ctx, cr, err)
	}
	if err := h.markStart(ctx, cr); err != nil {
		return operator.Result{}, err
	}
	began := time.Now()
	out, err := h.run(ctx, cr, p, vars)
	if err != nil {
		return operator.Result{}, h.failToStart(ctx, cr, err)
	}
	countRun(h.c.Kind, out, time.Since(began))

	if h.open.Err() != nil {
		return operator.Result{}, context.Canceled
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statusLimit)
	defer cancel()
	defer context.AfterFunc(h.open, cancel)()
	return h.conclude(ctx, cr, out)
}

func (h *handler) conclude(ctx context.Context, cr *unstructured.Unstructured, out outcome) (operator.Result, error) {
	statusErr := h.c.WriteStatus(ctx, cr, func(s operator.Status) { markEnd(s, cr, out) })
	overtaken := h.overtaken(ctx, cr)
	if overtaken {
		h.c.Enqueue(client.ObjectKeyFromObject(cr), 0)
	}
	result := operator.Result{After: out.requeue}
	switch {
	case out.interrupted:
		return result, context.Canceled
	case out.failure == "":
		return result, statusErr
	case overtaken && cr.GetDeletionTimestamp() == nil:
		// The change itself can be the cause, as k8s_status does not pass one.
		log.FromContext(ctx).Info("The resource changed during a run that did not succeed", "cause", safe.Text(out.failure))
		return result, statusErr
	}
	h.c.Warn(cr, runFailed, out.failure)
	failure := safe.Error(errors.New(out.failure))
	if out.requeue > 0 {
		log.FromContext(ctx).Error(failure, "The run failed after requeue_after")
		return result, statusErr
	}
	return result, errors.Join(failure, statusErr)
}

// overtaken reports whether cr is known to have changed or gone. A change that
// is not known yet has its event to come.
func (h *handler) overtaken(ctx context.Context, cr *unstructured.Unstructured) bool {
	now := operator.NewObject(h.c.Kind)
	err := h.c.Manager.GetClient().Get(ctx, client.ObjectKeyFromObject(cr), now)
	return apierrors.IsNotFound(err) || err == nil && revisionOf(now) != revisionOf(cr)
}

// failToStart reports a run that could not begin, whatever manageStatus says.
func (h *handler) failToStart(ctx context.Context, cr *unstructured.Unstructured, cause error) error {
	out := outcome{failure: fmt.Sprint(cannotStart, cause)}
	countResult(h.c.Kind, out)
	h.c.Warn(cr, runFailed, out.failure)
	statusErr := h.c.ForceStatus(ctx, cr, func(s operator.Status) {
		if h.manageStatus {
			markEnd(s, cr, out)
		} else {
			s.SetCondition(failureCondition(out))
		}
	})
	return errors.Join(safe.Error(errors.New(out.failure)), statusErr)
}

func (h *handler) markStart(ctx context.Context, cr *unstructured.Unstructured) error {
	if h.manageStatus {
		return h.c.WriteStatus(ctx, cr, func(s operator.Status) { markRunning(s, cr) })
	}
	if !couldNotStart(operator.StatusOf(cr)) {
		return nil
	}
	return h.c.ForceStatus(ctx, cr, func(s operator.Status) {
		if couldNotStart(s) {
			s.RemoveCondition(failureType)
		}
	})
}
