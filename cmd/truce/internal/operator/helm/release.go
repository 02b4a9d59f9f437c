package helm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/release/common"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// releaser takes the steps of one release, for one reconcile.
type releaser struct {
	*owner
	watch   *handler
	state   *state
	objects *objectClient
	history *history
	secrets *secrets

	// These are set by readInputs.
	renderer renderer
	facts    *facts
	// outdated means that the pending attempt is for inputs that have changed since.
	outdated bool
}

func (h *handler) newReleaser(cr *unstructured.Unstructured) *releaser {
	c, reader := h.controller.Manager.GetClient(), h.controller.Manager.GetAPIReader()
	w := &owner{controller: h.controller, cr: cr, namespace: releaseNamespace(cr)}
	s, state := &secrets{}, h.stateOf(cr)
	s.allow(cr.GetName(), w.namespace)
	return &releaser{
		owner: w, watch: h, state: state, secrets: s,
		objects:  &objectClient{owner: w, client: c, reader: reader, informers: h.informers, secrets: s, seen: state.seen},
		history:  &history{owner: w, client: c, reader: reader, secrets: s},
		renderer: renderer{name: cr.GetName(), lookups: &lookups{client: c, reader: reader, secrets: s, answers: map[[4]string]map[string]any{}}},
	}
}

func (r *releaser) readChart() (err error) {
	if r.renderer.chart, err = r.watch.chart.current(); err == nil {
		r.chartName = r.renderer.chart.name
	}
	return err
}

func (r *releaser) readInputs(ctx context.Context) error {
	if err := r.readChart(); err != nil {
		return err
	}
	spec, ok := r.cr.Object["spec"].(map[string]any)
	if !ok && r.cr.Object["spec"] != nil {
		return errors.New("spec must be a map of the chart's values")
	}
	r.renderer.values = r.watch.overrides.over(spec)
	r.secrets.suspect(r.renderer.values, false)
	r.secrets.addOverridden(r.watch.overrides.values, r.renderer.values)
	if r.watch.SuppressOverrideValues {
		r.secrets.suspect(r.watch.overrides.values, true)
	}
	if chartutil.ValidateReleaseName(r.cr.GetName()) != nil {
		return errors.New("the resource's name is its release's, so it can have only 53 characters: lower-case letters, digits, dots and hyphens")
	}
	if err := r.readFacts(ctx, time.Time{}); err != nil {
		return err
	}
	err := r.chooseNamespace(ctx)
	r.renderer.namespace = r.namespace
	return err
}

func (r *releaser) readFacts(ctx context.Context, since time.Time) error {
	facts, err := r.watch.server.since(ctx, since)
	if err == nil {
		r.facts, r.renderer.capabilities = facts, facts.capabilities
	}
	return err
}

// load opens the deployed revision, if any, and the attempts that follow it.
func (r *releaser) load(ctx context.Context) (deployed *revision, attempts []*revision, err error) {
	if err := r.history.load(ctx); err != nil {
		return nil, nil, err
	}
	deployed, attempts = r.history.split()
	if err := r.history.open(append([]*revision{deployed}, attempts...)...); err != nil {
		return nil, nil, err
	}
	if deployed != nil {
		r.secrets.addOverridden(r.watch.overrides.values, deployed.Config)
	}
	// An upgrade that is given no values keeps the last ones, as in Helm.
	if len(r.renderer.values) == 0 && deployed != nil && len(deployed.Config) > 0 {
		r.renderer.values = deployed.Config
		r.secrets.suspect(deployed.Config, false)
	}
	return deployed, attempts, cmp.Or(r.history.checkChart(deployed), r.history.checkChart(lastOf(attempts)))
}

// sync makes the deployed revision the render of the inputs.
func (r *releaser) sync(ctx context.Context) error {
	deployed, attempts, err := r.load(ctx)
	if err != nil {
		if errors.Is(err, errNotOurs) {
			r.state.deployed = nil
		}
		return err
	}
	r.setDeployed(deployed)
	if err := r.history.forgetApplyMethod(ctx); err != nil {
		return err
	}
	last := lastOf(attempts)
	if r.state.midway = last != nil && last.ours() && last.status().IsPending(); r.state.midway {
		if r.outdated = last.annotation(inputsAnnotation) != r.renderer.inputs(); !r.outdated {
			return r.rollOut(ctx, last, deployed)
		}
		if err := r.endOutdated(ctx, last, deployed); err != nil {
			return err
		}
		r.outdated, r.state.midway = false, false
		deployed, attempts = r.history.split()
	}
	if deployed != nil {
		if current, err := r.isCurrent(ctx, deployed); err != nil {
			return err
		} else if current {
			return r.settle(ctx, deployed, attempts)
		}
	}
	next, err := r.storeNext(ctx, deployed, attempts)
	if err != nil {
		return releaseFailure(deployed, err)
	}
	return r.rollOut(ctx, next, deployed)
}

// setDeployed keeps what later reconciles need of deployed, which can be nil.
func (r *releaser) setDeployed(deployed *revision) {
	if r.state.deployed = nil; deployed != nil {
		r.state.deployed = summarize(deployed, r.objects.lastForms(deployed.objects), r.secrets)
	}
}

// isCurrent reports whether the deployed revision needs no upgrade.
func (r *releaser) isCurrent(ctx context.Context, deployed *revision) (bool, error) {
	if !deployed.ours() {
		asTheOriginal := r.renderer
		if !r.watch.lookupsExpire {
			asTheOriginal.lookups = nil
		}
		if same, err := r.renderer.madeFromInputs(ctx, deployed.Release); !same {
			if asTheOriginal.rendersSameText(ctx, deployed.Release) {
				return true, nil
			}
			return false, err
		}
	} else if deployed.annotation(inputsAnnotation) != r.renderer.inputs() {
		return false, nil
	}
	// A change of what lookup finds, or of the server, matters only if the
	// chart's output shows it: an upgrade would also replace generated passwords.
	if r.watch.lookupsExpire {
		return r.renderer.reproduces(ctx, deployed.Release)
	}
	if earlier := deployed.server(); earlier != nil && deployed.annotation(serverAnnotation) != r.facts.digest {
		return r.renderer.rendersSameFor(ctx, earlier, deployed.Release)
	}
	return true, nil
}

// settle removes all trace of attempts, and adopts deployed if it is another's.
func (r *releaser) settle(ctx context.Context, deployed *revision, attempts []*revision) error {
	for _, attempt := range slices.Backward(attempts) {
		// Our own have changed no object or have been rolled back, unless that failed too.
		if step := attempt.step(); !attempt.ours() || attempt.status() == common.StatusFailed && (step == stepPreHooks || step == stepObjects) {
			if err := r.revert(ctx, attempt, deployed); err != nil {
				return err
			}
		}
	}
	if err := r.discard(ctx, attempts, deployed); err != nil {
		return err
	}
	if err := r.history.drop(ctx, attempts...); err != nil {
		return err
	}
	r.state.midway = false
	if deployed.status() != common.StatusDeployed || deployed.server() == nil || !deployed.ours() || !metav1.IsControlledBy(deployed.secret, r.cr) {
		if err := r.adopt(ctx, deployed); err != nil {
			return err
		}
	}
	r.setDeployed(deployed) // A render may have told of more secrets.
	return r.history.tidy(ctx, deployed, r.watch.maxHistory)
}

func (r *releaser) adopt(ctx context.Context, deployed *revision) error {
	log.FromContext(ctx).Info("Adopting the release", "revision", deployed.Version)
	r.learnLookups(ctx, deployed)
	r.stamp(deployed)
	if deployed.status() != common.StatusDeployed {
		return r.history.setStatus(ctx, deployed, common.StatusDeployed, deployed.Info.Description)
	}
	return r.history.save(ctx, deployed)
}

// learnLookups finds the values that another's revision may have taken from Secrets.
func (r *releaser) learnLookups(ctx context.Context, stored *revision) {
	if !stored.ours() {
		_, _ = r.renderer.render(ctx, stored.Version, isInstall(stored.Release), nil) // Only its lookups matter.
	}
}

// stamp records what a revision was found or made to be the render of. It also keeps
// the secrets that it shows, since those from lookup could not be told after a restart.
func (r *releaser) stamp(stored *revision) {
	stored.annotate(inputsAnnotation, r.renderer.inputs())
	stored.annotate(serverAnnotation, r.facts.digest)
	stored.secret.Data[serverKey] = r.facts.packed
	if len(r.renderer.lookups.answers) > 0 {
		if shown := r.secrets.within(stored.Manifest + stored.Info.Notes); len(shown) > 0 {
			stored.secret.Data[hiddenKey] = toJSON(shown)
		}
	}
}

// discard deletes the objects and hooks that only attempts have. Any of keep can be nil.
func (r *releaser) discard(ctx context.Context, attempts []*revision, keep ...*revision) error {
	if len(attempts) == 0 {
		return nil
	}
	return r.objects.prune(ctx, inUninstallOrder(everythingOf(attempts...)), everythingOf(keep...))
}
