package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// hookPoll is how often a hook or a deletion is read if it cannot be watched.
const hookPoll = 2 * time.Second

// memory is what is kept of one resource between passes.
type memory struct {
	uid types.UID
	// settled identifies the inputs and server for which deployed was last found current.
	settled string
	// deployed is nil while there is none, or it has not been read.
	deployed *summary
	// midway means that an attempt has begun to change objects, so that differing from deployed is no drift.
	midway bool
	// stored has the version of each of the release's Secrets.
	stored               map[string]string
	loadedAt, renderedAt time.Time
	seen                 map[ref]*sighting
	attempts             backoff
}

// pass is one reconcile of one resource.
type pass struct {
	*handler
	*memory
	cr     *unstructured.Unstructured
	client client.Client
	// reader reads the server, never the cache.
	reader client.Reader
	log    logr.Logger
	done   <-chan struct{}

	namespace, chartName string
	loaded               *chart
	values               map[string]any
	facts                *facts
	// inputs digests the chart and the values.
	inputs string
	// attemptKey digests all that could make a failed attempt succeed.
	attemptKey string

	history []*revision
	lookups map[[4]string]map[string]any
	secrets secrets

	// unwatched means that no event will tell when what is waited for has happened.
	unwatched bool
	// removing means that an uninstall is waiting for objects to go.
	removing bool
	// failures are the ones that this pass met, and not those remembered.
	failures []error
	retry    time.Duration
}

func (h *handler) newPass(ctx context.Context, cr *unstructured.Unstructured) *pass {
	p := &pass{
		handler: h, memory: h.memoryOf(cr), cr: cr,
		client: h.controller.Manager.GetClient(), reader: h.controller.Manager.GetAPIReader(), log: log.FromContext(ctx), done: ctx.Done(),
		namespace: releaseNamespace(cr), lookups: map[[4]string]map[string]any{},
	}
	p.secrets.allow(cr.GetName(), p.namespace)
	return p
}

// Sync implements [operator.Handler].
func (h *handler) Sync(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	p := h.newPass(ctx, cr)
	period, periodErr := h.controller.Period(cr)
	inputErr := cmp.Or(p.readInputs(ctx), periodErr)
	p.setAttemptKey(inputErr)

	var r report
	if !p.attempts.holds(p.attemptKey) {
		err := inputErr
		if err == nil && p.needsRelease(ctx, period) {
			p.settled = ""
			if err = p.release(ctx); err == nil {
				p.settled = p.inputs + p.facts.digest
			}
			p.setAttemptKey(nil) // The release may have brought newer facts.
		}
		if errors.As(err, &storageError{}) && apierrors.IsConflict(err) {
			return operator.Result{}, err
		}
		r.waiting = p.record(&p.attempts, err)
	}
	r.failure = p.attempts.err
	p.retryAt(p.attempts)
	if p.deployed != nil && !p.midway {
		p.chartName = p.deployed.chartName
		r.unready, r.driftErr = p.repairDrift(ctx)
	}
	switch {
	case r.waiting != "" && p.unwatched:
		p.retryIn(hookPoll)
	case r.waiting != "", len(r.unready) > 0 && p.unwatched:
		p.retryIn(unwatchedPoll)
	}
	p.retryIn(period)
	return p.end(ctx, func(s operator.Status) { p.writeSynced(s, r) })
}

// Finalize implements [operator.Handler].
func (h *handler) Finalize(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	p := h.newPass(ctx, cr)
	if loaded, err := h.chart.current(); err == nil {
		p.chartName = loaded.name
	}
	p.setAttemptKey(nil)
	var r report
	if !p.attempts.holds(p.attemptKey) {
		err := p.uninstall(ctx)
		if errors.As(err, &storageError{}) && (apierrors.IsConflict(err) || apierrors.IsNotFound(err)) {
			return operator.Result{After: firstRetry}, nil // The release is being deleted from under us.
		}
		if err != nil {
			err = releaseError{reason: "UninstallError", error: err}
		}
		r.waiting = p.record(&p.attempts, err)
	}
	r.failure = p.attempts.err
	p.retryAt(p.attempts)
	if r.waiting != "" {
		if p.retryIn(unwatchedPoll); p.unwatched {
			p.retryIn(hookPoll)
		}
	}
	return p.end(ctx, func(s operator.Status) { p.writeFinalized(s, r) })
}

func (p *pass) readInputs(ctx context.Context) (err error) {
	if p.loaded, err = p.chart.current(); err != nil {
		return err
	}
	p.chartName = p.loaded.name
	spec, ok := p.cr.Object["spec"].(map[string]any)
	if !ok && p.cr.Object["spec"] != nil {
		return errors.New("spec must be a map of the chart's values")
	}
	p.values = p.overrides.over(spec)
	p.secrets.suspect(p.values, false)
	if p.SuppressOverrideValues {
		p.secrets.suspect(p.overrides.values, true)
	}
	p.inputs = digestOf(p.loaded.digest, string(toJSON(p.values)))
	if chartutil.ValidateReleaseName(p.cr.GetName()) != nil {
		return errors.New("the resource's name is its release's, so it can have only 53 characters: lower-case letters, digits, dots and hyphens")
	}
	if p.facts, err = p.server.since(ctx, time.Time{}); err != nil {
		return err
	}
	return p.place(ctx)
}

func (p *pass) setAttemptKey(inputErr error) {
	parts := []string{p.inputs, fmt.Sprint(inputErr, p.cr.GetDeletionTimestamp() != nil)}
	if p.facts != nil {
		parts = append(parts, p.facts.digest)
	}
	annotations := p.cr.GetAnnotations()
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		if name != pinAnnotation && (strings.HasPrefix(name, sdkPrefix) || strings.HasPrefix(name, operator.Prefix)) {
			parts = append(parts, name, annotations[name])
		}
	}
	p.attemptKey = digestOf(parts...)
}

func (p *pass) needsRelease(ctx context.Context, period time.Duration) bool {
	// historyMoved comes first, as it starts the mirror.
	return p.historyMoved(ctx) || p.settled != p.inputs+p.facts.digest ||
		p.lookupsExpire && period > 0 && time.Since(p.renderedAt) >= period
}

// record enters the outcome of an attempt in b. It returns what is being waited for, if anything.
func (p *pass) record(b *backoff, err error) (waitingFor string) {
	if w, ok := errors.AsType[waiting](err); ok {
		b.until = time.Time{} // The delay is kept: the same attempt may fail again after the wait.
		if b.key != p.attemptKey {
			*b = backoff{}
		}
		return w.Error()
	}
	if err == nil {
		*b = backoff{}
		return ""
	}
	failure, _ := errors.AsType[releaseError](err)
	failure.error = p.secrets.hideIn(err)
	b.fail(p.attemptKey, failure)
	// The resource's own deletion is about to follow its namespace's.
	if !isClosed(p.done) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		p.failures = append(p.failures, failure)
		p.controller.Warn(p.cr, cmp.Or(failure.reason, reconcileError), failure.Error())
	}
	return ""
}

func (p *pass) retryAt(b backoff) {
	if b.err != nil && !b.until.IsZero() {
		p.retryIn(max(time.Until(b.until), time.Millisecond))
	}
}

// retryIn asks for another pass within d, unless that is zero.
func (p *pass) retryIn(d time.Duration) {
	if d > 0 && (p.retry == 0 || d < p.retry) {
		p.retry = d
	}
}

func (p *pass) end(ctx context.Context, edit func(operator.Status)) (operator.Result, error) {
	if err := ctx.Err(); err != nil {
		return operator.Result{}, err
	}
	return operator.Result{After: p.retry}, errors.Join(append(p.failures, p.controller.WriteStatus(ctx, p.cr, edit))...)
}
