package helm

import (
	"cmp"
	"context"
	"errors"
	"time"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/release/common"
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
	// hookFailed means that this reconcile has seen a hook fail.
	hookFailed bool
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
	// A first install is tried without reading the history, which saves a request. Should there
	// be one after all, the check finds its objects, or the server refuses a second revision 1.
	if r.seemsNew(ctx) {
		if next, err := r.storeNext(ctx, nil, nil); err == nil {
			return r.rollOut(ctx, next, nil)
		}
	}
	deployed, attempts, err := r.load(ctx)
	if err != nil {
		if errors.Is(err, errNotOurs) {
			r.state.deployed = nil
		}
		return err
	}
	r.setDeployed(deployed)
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
	if last = lastOf(attempts); last != nil && last.annotation(inputsAnnotation) == r.renderer.inputs() {
		if err := r.checkAttempts(last); err != nil {
			return releaseFailure(deployed, err)
		}
	}
	next, err := r.storeNext(ctx, deployed, attempts)
	if err != nil {
		return releaseFailure(deployed, err)
	}
	return r.rollOut(ctx, next, deployed)
}

// seemsNew reports whether nothing that is cached tells of a release.
func (r *releaser) seemsNew(ctx context.Context) bool {
	if !r.state.loadedAt.IsZero() || r.cr.Object["status"] != nil {
		return false
	}
	informer := r.watch.informers.ofReleases(ctx, r.namespace)
	return informer != nil && len(informer.revisionsOf(r.namespace, r.cr.GetName())) == 0
}

// setDeployed keeps what later reconciles need of deployed, which can be nil. A release that the resource does not
// hold is neither reported nor repaired: a repair would give its objects to the garbage collector with the resource.
func (r *releaser) setDeployed(deployed *revision) {
	if r.state.deployed = nil; deployed != nil && r.holds(deployed) {
		r.state.deployed = summarize(deployed, r.objects.lastForms(deployed.objects), r.secrets)
		r.state.deployed.namespace = r.namespace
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
	if err := r.undo(ctx, attempts, deployed); err != nil {
		return err
	}
	r.state.midway = false
	if deployed.status() != common.StatusDeployed || deployed.server() == nil || !deployed.ours() || !r.holds(deployed) {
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
