package helm

import (
	"bytes"
	"context"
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

// plan renders the next revision, checks it, and stores it as pending in the place
// of attempts. changes are what the check has read, by index in its objects.
func (p *pass) plan(ctx context.Context, deployed *revision, attempts []*revision) (next *revision, changes map[int]change, err error) {
	since := time.Now().Add(-recent)
	if created, err := p.installCRDs(ctx, deployed != nil); err != nil {
		return nil, nil, err
	} else if created {
		since = time.Now()
	}
	if p.facts, err = p.server.since(ctx, since); err != nil {
		return nil, nil, err
	}
	if next, err = p.renderNext(ctx, deployed, attempts); err != nil {
		return nil, nil, err
	}
	if changes, err = p.check(ctx, next, deployed); err != nil {
		return nil, nil, err
	}

	if err := p.discard(ctx, attempts, deployed, next); err != nil {
		return nil, nil, err
	}
	if err := p.drop(ctx, attempts[:max(0, len(attempts)-1)]...); err != nil {
		return nil, nil, err
	}
	p.stamp(next)
	next.begin(stepPreHooks)
	status, description := common.StatusPendingInstall, "Install under way"
	if deployed != nil {
		status, description = common.StatusPendingUpgrade, "Upgrade under way"
	}
	if err := p.setStatus(ctx, next, status, description); err != nil {
		return nil, nil, err
	}
	p.announceOverrides()
	return next, changes, nil
}

func (p *pass) renderNext(ctx context.Context, deployed *revision, attempts []*revision) (*revision, error) {
	number, last := 1, (*revision)(nil)
	if len(attempts) > 0 {
		last = attempts[len(attempts)-1]
		number = last.number()
	} else if len(p.history) > 0 {
		number = p.history[len(p.history)-1].number() + 1
	}
	r := p.renderer(ctx)
	rendered, err := r.render(ctx, number, deployed == nil, nil)
	if err != nil {
		if deployed != nil {
			err = renderError{err}
		}
		return nil, err
	}
	// The objects of an attempt that was not rolled back are live, with its generated passwords.
	if last != nil && (deployed == nil || last.status().IsPending()) {
		same, err := r.equivalent(ctx, last.Release, true)
		if err != nil {
			return nil, err
		}
		if same {
			rendered.Manifest, rendered.Hooks, rendered.Info.Notes = last.Manifest, last.Hooks, last.Info.Notes
		}
	}
	now := time.Now()
	rendered.Info.FirstDeployed, rendered.Info.LastDeployed = now, now
	if deployed != nil {
		rendered.Info.FirstDeployed = deployed.Info.FirstDeployed
	}
	next := p.newRevision(number, last)
	next.Release = rendered
	return next, p.parse(next)
}

// check finds what would make next fail half way: an object that is someone else's,
// a kind that the server lacks and, in an upgrade, a change that it rejects.
func (p *pass) check(ctx context.Context, next, deployed *revision) (map[int]change, error) {
	before, err := p.index(objectsOf(deployed))
	if err != nil {
		return nil, err
	}
	// A hook may prepare the ground, as by deleting an object that cannot be changed.
	hooked := slices.ContainsFunc(next.Hooks, func(h *release.Hook) bool { return slices.Contains(h.Events, release.HookPreUpgrade) })
	rehearse := deployed != nil && !hooked && !p.forcesUpgrade()
	changes := map[int]change{}
	for i, o := range next.objects {
		c, err := p.prepare(ctx, o, before)
		if meta.IsNoMatchError(err) && (len(next.Hooks) > 0 || defines(next.objects, o)) {
			continue
		}
		if err == nil && rehearse && c.live != nil && !bytes.Equal(c.json, c.deployed.json) {
			// Admission may want what this upgrade has yet to create, so only validation counts.
			if err = p.apply(ctx, c, client.DryRunAll); !isInvalid(err) {
				err = nil
			}
		}
		if err != nil {
			return nil, err
		}
		changes[i] = c
		// A changed CRD may be what makes a later object valid.
		rehearse = rehearse && (c.at.kind != crdKind || bytes.Equal(c.json, c.deployed.json))
	}
	return changes, nil
}

// defines reports whether one of objects is the CRD of o.
func defines(objects []object, o object) bool {
	return slices.ContainsFunc(objects, func(crd object) bool {
		return crd.kind.GroupKind() == crdKind && definedKind(crd.content()).GroupKind() == o.kind.GroupKind()
	})
}

func objectsOf(r *revision) []object {
	if r == nil {
		return nil
	}
	return r.objects
}

func (p *pass) forcesUpgrade() bool {
	return operator.BoolAnnotation(p.cr, upgradeForceAnnotation, false)
}

func (p *pass) announceOverrides() {
	for _, key := range slices.Sorted(maps.Keys(p.overrides.expanded)) {
		value := p.secrets.hide(p.overrides.expanded[key])
		if p.SuppressOverrideValues {
			value = "****" // As operator-sdk has it.
		}
		p.controller.Warn(p.cr, "OverrideValuesInUse", fmt.Sprintf("Chart value %q overridden to %q by operator's watches.yaml", key, value))
	}
}
