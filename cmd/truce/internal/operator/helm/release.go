package helm

import (
	"context"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// release makes the deployed revision the render of the inputs.
func (p *pass) release(ctx context.Context) error {
	if err := p.loadHistory(ctx); err != nil {
		return err
	}
	deployed, attempts := p.split()
	var last *revision
	if len(attempts) > 0 {
		last = attempts[len(attempts)-1]
	}
	if err := p.open(append([]*revision{deployed}, attempts...)...); err != nil {
		return err
	}
	p.deployed = nil
	for _, r := range []*revision{deployed, last} {
		if r != nil {
			if err := p.checkChart(r, p.chartName); err != nil {
				return err
			}
		}
	}
	if deployed != nil {
		p.deployed = p.summarize(deployed)
	}

	if p.midway = last != nil && last.ours() && last.status().IsPending(); p.midway {
		if last.note(inputsAnnotation) == p.inputs {
			return p.rollOut(ctx, last, deployed, nil)
		}
		if err := p.awaitHooks(ctx, last); err != nil {
			return err
		}
	}
	if deployed != nil {
		current, err := p.isCurrent(ctx, deployed)
		if err != nil {
			return err
		}
		if current {
			return p.settle(ctx, deployed, attempts)
		}
	}
	next, changes, err := p.plan(ctx, deployed, attempts)
	if err != nil {
		return releaseFailure(deployed, err)
	}
	return p.rollOut(ctx, next, deployed, changes)
}

// isCurrent reports whether the deployed revision needs no upgrade.
func (p *pass) isCurrent(ctx context.Context, deployed *revision) (bool, error) {
	if deployed.ours() {
		if deployed.note(inputsAnnotation) != p.inputs {
			return false, nil
		}
		if deployed.note(serverAnnotation) == p.facts.digest && !p.lookupsExpire {
			return true, nil
		}
	}
	// A change of the server or of what lookup finds matters only if the chart's
	// output shows it: an upgrade would also replace generated passwords.
	return p.renderer(ctx).equivalent(ctx, deployed.Release, false)
}

// settle removes all trace of attempts, and adopts deployed if it is another's.
func (p *pass) settle(ctx context.Context, deployed *revision, attempts []*revision) error {
	if slices.ContainsFunc(attempts, func(r *revision) bool { return !r.ours() || r.status() != common.StatusFailed }) {
		if err := p.restore(ctx, deployed); err != nil {
			return err
		}
	}
	if err := p.discard(ctx, attempts, deployed); err != nil {
		return err
	}
	if err := p.drop(ctx, attempts...); err != nil {
		return err
	}
	p.midway = false
	var err error
	if deployed.status() != common.StatusDeployed {
		p.stamp(deployed)
		err = p.setStatus(ctx, deployed, common.StatusDeployed, deployed.Info.Description)
	} else if !deployed.ours() || !metav1.IsControlledBy(deployed.secret, p.cr) {
		p.stamp(deployed)
		err = p.save(ctx, deployed)
		p.log.Info("Adopted the release", "revision", deployed.Version)
	}
	if err != nil {
		return err
	}
	p.deployed = p.summarize(deployed) // A render may have told of more secrets.
	return p.tidy(ctx, deployed)
}

// discard deletes the objects and hooks that only attempts have. Any of keep can be nil.
func (p *pass) discard(ctx context.Context, attempts []*revision, keep ...*revision) error {
	if len(attempts) == 0 {
		return nil
	}
	unwanted, err := everythingOf(attempts)
	if err != nil {
		return err
	}
	spare, err := everythingOf(keep)
	if err == nil {
		_, err = p.prune(ctx, slices.DeleteFunc(unwanted, outlivesRelease), spare)
	}
	return err
}

// everythingOf returns the hooks and objects of opened revisions, skipping nil ones.
func everythingOf(revisions []*revision) ([]object, error) {
	var all []object
	for _, r := range revisions {
		if r == nil {
			continue
		}
		hooks, err := hookObjects(r.Release)
		if err != nil {
			return nil, err
		}
		all = slices.Concat(all, hooks, r.objects)
	}
	return all, nil
}

func (p *pass) renderer(ctx context.Context) renderer {
	p.renderedAt = time.Now()
	return renderer{
		chart: p.loaded, values: p.values, capabilities: p.facts.capabilities, name: p.cr.GetName(), namespace: p.namespace,
		lookup: func(apiVersion, kind, namespace, name string) (map[string]any, error) {
			return p.lookup(ctx, apiVersion, kind, namespace, name)
		},
	}
}
