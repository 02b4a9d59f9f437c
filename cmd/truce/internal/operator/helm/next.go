package helm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// storeNext renders the next revision, checks it, and stores it as pending in the place of attempts.
func (r *releaser) storeNext(ctx context.Context, deployed *revision, attempts []*revision) (*revision, error) {
	since := time.Now().Add(-recent)
	if deployed == nil {
		crds, err := r.renderer.crds()
		if err != nil {
			return nil, err
		}
		if created, err := r.objects.installCRDs(ctx, crds); err != nil {
			return nil, err
		} else if created {
			since = time.Now()
		}
	}
	if err := r.readFacts(ctx, since); err != nil {
		return nil, err
	}
	next, err := r.renderNext(ctx, deployed, lastOf(attempts))
	if err != nil {
		return nil, err
	}
	if _, err := r.objects.installCRDs(ctx, r.missingCRDs(next)); err != nil {
		return nil, err
	}
	// A pre-upgrade hook can make an invalid change valid, as by deleting an immutable object. A dry run before it would
	// fail wrongly.
	dryRun := deployed != nil && !hasHooks(next.Release, release.HookPreUpgrade) && !r.forcesUpgrade()
	if err := r.check(ctx, next, deployed, attempts, nil, dryRun); err != nil {
		return nil, err
	}
	if !r.history.loaded() && len(next.creations()) < len(next.objects) {
		return nil, errors.New("an object exists, so the release may too")
	}

	if err := r.discard(ctx, attempts, deployed, next); err != nil {
		return nil, err
	}
	status, description := common.StatusPendingUpgrade, "Upgrade under way"
	if deployed == nil {
		status, description = common.StatusPendingInstall, "Install under way"
		if err := r.correctInstall(ctx, lastOf(attempts), next); err != nil {
			return nil, err
		}
	}
	if err := r.history.drop(ctx, attempts[:max(0, len(attempts)-1)]...); err != nil {
		return nil, err
	}
	r.stamp(next)
	next.begin(stepPreHooks)
	if err := r.history.setStatus(ctx, next, status, description); err != nil {
		return nil, err
	}
	r.announceOverrides()
	return next, nil
}

// renderNext returns the revision that follows deployed, in the place of attempt. Either can be nil.
func (r *releaser) renderNext(ctx context.Context, deployed, attempt *revision) (*revision, error) {
	number := 1
	if attempt != nil {
		number = attempt.number()
	} else if newest := lastOf(r.history.revisions); newest != nil {
		number = newest.number() + 1
	}
	rendered, random, err := r.renderer.renderAfter(ctx, attempt, number, deployed == nil)
	if err != nil {
		if deployed != nil {
			err = renderError{err}
		}
		return nil, err
	}
	// The objects of an attempt that was not rolled back are live, and must not change with the time.
	if attempt != nil && (deployed == nil || attempt.status().IsPending()) && sameJSON(attempt.Config, rendered.Config) && sameChart(attempt.Chart, rendered.Chart) {
		if same, err := r.renderer.reproduces(ctx, attempt.Release); err != nil {
			return nil, err
		} else if same {
			rendered.Manifest, rendered.Info.Notes = attempt.Manifest, attempt.Info.Notes
			if attempt.secret.Data[generatedKey] == nil {
				clear(random) // They are not the ones in that manifest.
			}
			if attempt.annotation(inputsAnnotation) == r.renderer.inputs() || !attempt.ours() {
				rendered.Hooks = attempt.Hooks
			}
		}
	}
	now := time.Now()
	rendered.Info.FirstDeployed, rendered.Info.LastDeployed = now, now
	if deployed != nil {
		rendered.Info.FirstDeployed = deployed.Info.FirstDeployed
	}
	next, err := r.history.newRevision(rendered)
	if err == nil && random != nil {
		next.secret.Data[generatedKey], err = pack(random)
	}
	if attempt != nil {
		next.annotate(failuresAnnotation, attempt.annotation(failuresAnnotation))
	}
	return next, err
}

// missingCRDs returns those of the crds folders without which next would fail. Helm reads none in an upgrade.
func (r *releaser) missingCRDs(next *revision) []object {
	unknown := slices.DeleteFunc(slices.Clone(next.objects), func(o object) bool {
		_, err := r.objects.locate(o)
		return !meta.IsNoMatchError(err)
	})
	if len(unknown) == 0 {
		return nil
	}
	crds, _ := r.renderer.crds() // The check reports the kind that is then missing.
	return slices.DeleteFunc(crds, func(crd object) bool {
		return !slices.ContainsFunc(unknown, func(o object) bool { return defines(crd, o) })
	})
}

// check finds what would make next fail half way: an object that is someone else's, a kind that
// neither the server nor crds has and, with dryRun, a change that the server finds invalid.
// It records in next which objects that will have created, with attempts, which it replaces.
func (r *releaser) check(ctx context.Context, next, deployed *revision, attempts []*revision, crds []object, dryRun bool) error {
	previous, err := r.objects.index(objectsOf(deployed))
	if err != nil {
		return err
	}
	absent, creations := map[ref]bool{}, []string{}
	r.objects.absent = nil
	for _, o := range next.objects {
		ch, err := r.objects.prepare(ctx, o, previous)
		if meta.IsNoMatchError(err) && (hasHooks(next.Release, deployOperation(next, deployed).pre) ||
			slices.ContainsFunc(slices.Concat(crds, next.objects), func(crd object) bool { return defines(crd, o) })) {
			creations = append(creations, o.key())
			continue
		} else if err != nil {
			return err
		}
		absent[ch.at.ref] = ch.live == nil
		if ch.live == nil || slices.ContainsFunc(attempts, func(attempt *revision) bool {
			return r.holds(attempt) && attempt.names(o) && attempt.created(o, ch.live)
		}) {
			creations = append(creations, o.key())
		}
		if !ch.differs() {
			continue
		}
		if dryRun && ch.live != nil {
			if _, err := r.objects.patch(ctx, ch, client.DryRunAll); isInvalidAlone(err) {
				return err
			}
		}
		dryRun = dryRun && ch.at.kind != crdKind // A changed CRD may be what makes a later object valid.
	}
	r.objects.absent = absent
	next.setCreations(creations)
	return nil
}

func (r *releaser) forcesUpgrade() bool {
	return operator.BoolAnnotation(r.cr, upgradeForceAnnotation, false)
}

func (r *releaser) announceOverrides() {
	for _, key := range slices.Sorted(maps.Keys(r.watch.overrides.expanded)) {
		value := r.watch.publicOverride(key, r.secrets)
		r.controller.Warn(r.cr, "OverrideValuesInUse", fmt.Sprintf("Chart value %q overridden to %q by operator's watches.yaml", key, value))
	}
}
