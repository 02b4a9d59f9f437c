package helm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/internal/safe"
)

// planner makes a releaser's decisions, and records the writes in place of sending them.
type planner struct {
	*releaser
	plan operator.ResourcePlan
}

// Plan implements [operator.Planner].
func (h *handler) Plan(ctx context.Context, cr *unstructured.Unstructured) operator.ResourcePlan {
	p := &planner{releaser: h.newReleaser(cr)}
	if err := p.decide(ctx); err != nil {
		p.plan = operator.ResourcePlan{Action: operator.Fail, Reason: err.Error(), Uses: p.plan.Uses}
	}
	p.plan.Reason = p.secrets.hide(p.plan.Reason)
	return p.plan
}

func (p *planner) decide(ctx context.Context) error {
	_, periodErr := p.controller.Period(p.cr)
	if err := cmp.Or(p.readInputs(ctx), periodErr); err != nil && !p.isDeleted() {
		return err
	}
	storage := target{ref: ref{namespace: p.namespace}, resource: corev1.SchemeGroupVersion.WithResource("secrets")}
	p.use(operator.Now, storage, "list", "update")
	p.use(operator.Later, storage, "create", "delete")
	p.useWatch(storage)
	deployed, attempts, err := p.load(ctx)
	if p.isDeleted() {
		return p.planUninstall(ctx, deployed, attempts, err)
	} else if err != nil {
		return err
	}
	p.useAll(deployed)
	if deployed != nil {
		p.secrets.suspect(deployed.Config, false)
		p.learnLookups(ctx, deployed)
		if current, err := p.isCurrent(ctx, deployed); err != nil {
			return err
		} else if current {
			p.plan.Action, p.plan.Reason = operator.Adopt, fmt.Sprintf("revision %d is up to date", deployed.Version)
			return p.planObjects(ctx, deployed, deployed, objectsOf(attempts...))
		}
	}
	p.use(operator.Now, storage, "create")
	return p.planRevision(ctx, deployed, attempts)
}

func (p *planner) planRevision(ctx context.Context, deployed *revision, attempts []*revision) (err error) {
	var crds []object
	if deployed == nil {
		if crds, err = p.renderer.crds(); err != nil {
			return err
		}
		// The chart would be rendered once they are installed.
		capabilities := p.renderer.capabilities.Copy()
		for _, crd := range crds {
			kind := definedKind(crd.content())
			capabilities.APIVersions = append(slices.Clip(capabilities.APIVersions), kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
		}
		p.renderer.capabilities = capabilities
	}
	next, err := p.renderNext(ctx, deployed, lastOf(attempts))
	if err != nil {
		return err
	}
	p.useAll(next)
	p.plan.Action, p.plan.Reason = operator.Install, "it has no deployed release"
	if deployed != nil {
		p.plan.Action, p.plan.Reason = operator.Upgrade, fmt.Sprintf("%s since revision %d", difference(deployed, next), deployed.Version)
		crds = p.missingCRDs(next)
	}
	for _, crd := range crds {
		at, err := p.objects.locate(crd)
		if err != nil {
			return err
		}
		if live, _ := p.objects.get(ctx, at); live == nil { // One that may not be read is created too.
			p.record("create", at, nil, nil)
		}
	}
	if err := p.check(ctx, next, deployed, crds, false); err != nil {
		return err
	}
	op := deployOperation(next, deployed)
	if err := p.planHooks(next, op.pre, op.post); err != nil {
		return err
	}
	return p.planObjects(ctx, next, deployed, slices.Concat(objectsOf(deployed), objectsOf(attempts...)))
}

// difference says why next follows deployed.
func difference(deployed, next *revision) string {
	switch {
	case !sameJSON(deployed.Config, next.Config):
		return "the values have changed"
	case !sameChart(deployed.Chart, next.Chart):
		return fmt.Sprintf("the chart has changed (%s to %s)", deployed.Chart.Metadata.Version, next.Chart.Metadata.Version)
	}
	return "a subchart, the server or what lookup finds has changed"
}

func (p *planner) planUninstall(ctx context.Context, deployed *revision, attempts []*revision, loadErr error) error {
	p.plan.Action, p.plan.Reason = operator.Uninstall, "it is being deleted"
	if loadErr != nil {
		return ignoreNotOurs(loadErr)
	}
	if record := cmp.Or(deployed, lastOf(attempts)); record != nil {
		if err := p.planHooks(record, release.HookPreDelete, release.HookPostDelete); err != nil {
			return err
		}
	}
	return p.planDeletions(ctx, inUninstallOrder(objectsOf(append(attempts, deployed)...)), nil, operator.Now)
}

func (p *planner) planHooks(r *revision, events ...release.HookEvent) error {
	for _, event := range events {
		hooks, err := hooksFor(r.Release, event)
		if err != nil {
			return err
		}
		for _, h := range hooks {
			at, _ := p.objects.locate(h.object) // An earlier step may define its kind.
			p.use(operator.Now, at, "get", "create")
			p.plan.Hooks = append(p.plan.Hooks, fmt.Sprintf("%s %s", event, at))
		}
	}
	return nil
}

// planObjects records what takes the objects from deployed, which can be nil, to next, and deletes the rest of earlier.
func (p *planner) planObjects(ctx context.Context, next, deployed *revision, earlier []object) error {
	previous, err := p.objects.index(p.objects.lastForms(objectsOf(deployed)))
	if err != nil {
		return err
	}
	for _, o := range p.objects.lastForms(next.objects) {
		ch, err := p.objects.prepare(ctx, o, previous)
		if meta.IsNoMatchError(err) && next != deployed { // The check has found that it will be defined.
			ch.at, _ = p.objects.locate(o)
		} else if err != nil {
			return err
		}
		changed := !bytes.Equal(o.json, ch.previous.json)
		if _, err := decodeBuiltIn(o.content()); changed && err != nil {
			return fmt.Errorf("the server would reject %s: %w", ch.at, err)
		}
		switch {
		case ch.live == nil:
			p.record("create", ch.at, nil, o.content())
		case next != deployed && deployed != nil && p.forcesUpgrade():
			p.record("update", ch.at, ch.previous.content(), o.content())
		case changed && ch.previous.json != nil:
			p.record("patch", ch.at, ch.previous.content(), o.content())
		default:
			if repaired := p.objects.repaired(o, ch.at, ch.live, firstSeen); repaired != nil {
				p.record("patch", ch.at, ch.live, repaired)
			}
		}
	}
	return p.planDeletions(ctx, earlier, everythingOf(next), operator.Later)
}

func (p *planner) planDeletions(ctx context.Context, objects, spare []object, need operator.Need) error {
	return cmp.Or(p.objects.eachPrunable(ctx, objects, spare, func(at target, _ *unstructured.Unstructured) error {
		p.use(need, at, "delete")
		p.plan.Changes = append(p.plan.Changes, operator.Change{Verb: "delete", Kind: at.kind.Kind, Namespace: at.namespace, Name: at.name})
		return nil
	})...)
}

// record adds a write to the plan. before and after can be nil, and are changed.
func (p *planner) record(verb string, at target, before, after *unstructured.Unstructured) {
	p.use(operator.Now, at, verb)
	p.plan.Changes = append(p.plan.Changes, operator.Change{Verb: verb, Kind: at.kind.Kind, Namespace: at.namespace, Name: at.name, Diff: publicDiff(before, after, p.secrets)})
}

// use notes verbs that are used on an object. It ignores one whose kind the server lacks.
func (p *planner) use(need operator.Need, at target, verbs ...string) {
	if !at.resource.Empty() {
		p.plan.Uses = append(p.plan.Uses, operator.Permissions(need, at.resource.GroupResource(), at.namespace, at.name, verbs...)...)
	}
}

func (p *planner) useWatch(at target) {
	at.name, at.namespace = "", p.watch.informers.scope(at.resource, at.namespace, "").namespace
	p.use(operator.Optional, at, "list", "watch")
}

// useAll notes what it takes to keep a revision, which can be nil, through its life.
func (p *planner) useAll(r *revision) {
	for i, o := range everythingOf(r) {
		at, _ := p.objects.locate(o)
		p.use(operator.Later, at, "get", "create", "delete")
		if i < len(r.objects) {
			p.use(operator.Later, at, "patch")
			p.useWatch(at)
		}
	}
}

// publicDiff returns a unified diff of two forms of an object, with secrets hidden.
func publicDiff(before, after *unstructured.Unstructured, s *secrets) string {
	var forms [2]map[string]any
	for i, obj := range []*unstructured.Unstructured{before, after} {
		if obj != nil && obj.Object != nil {
			obj.SetManagedFields(nil)
			s.learn(obj.Object)
			forms[i] = obj.Object
		}
	}
	for _, form := range forms {
		s.all.Redact(form, false)
	}
	var texts [2][]byte
	for i, shown := range []any{forms[0], markChanges(forms[1], forms[0])} {
		if forms[i] != nil {
			texts[i], _ = yaml.Marshal(shown) // It came from JSON.
		}
	}
	_, hunks, _ := strings.Cut(string(diff.Diff("a", texts[0], "b", texts[1])), "+++ b\n")
	return hunks
}

// markChanges returns a copy of a redacted value that says where it differs from earlier only in what is hidden.
func markChanges(value, earlier any) any {
	switch value := value.(type) {
	case map[string]any:
		earlier, _ := earlier.(map[string]any)
		shown := make(map[string]any, len(value))
		for key, child := range value {
			shown[key] = markChanges(child, earlier[key])
		}
		return shown
	case []any:
		earlier, _ := earlier.([]any)
		earlier = append(slices.Clip(earlier), make([]any, len(value))...)
		shown := make([]any, len(value))
		for i, child := range value {
			shown[i] = markChanges(child, earlier[i])
		}
		return shown
	case safe.Hidden:
		if earlier, ok := earlier.(safe.Hidden); ok && earlier != value && earlier.String() == value.String() {
			return value.String() + " (changed)"
		}
	}
	return value
}
