package helm

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

// planner makes a releaser's decisions, and records the writes in place of sending them.
type planner struct {
	*releaser
	plan        operator.ResourcePlan
	lookupsNeed operator.Need
}

// Plan implements [operator.Planner].
func (h *handler) Plan(ctx context.Context, cr *unstructured.Unstructured) operator.ResourcePlan {
	p := &planner{releaser: h.newReleaser(cr), lookupsNeed: operator.Now}
	p.renderer.lookups.pastRefusals = true // The plan reports them, with all else that the role lacks.
	if err := p.decide(ctx); err != nil {
		p.plan = operator.ResourcePlan{Action: operator.Fail, Reason: err.Error(), Uses: p.plan.Uses}
	}
	p.useLookups()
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
	if p.isDeleted() {
		return p.planUninstall(ctx)
	}
	if !p.controller.Namespaced {
		p.use(operator.Optional, target{resource: corev1.SchemeGroupVersion.WithResource("namespaces")}, "create")
	}
	deployed, attempts, err := p.load(ctx)
	if err != nil {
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
			p.lookupsNeed = operator.Later
			_, _ = p.renderer.render(ctx, deployed.Version+1, false, nil) // Only the next upgrade's lookups matter.
			return p.planObjects(ctx, deployed, deployed, attempts)
		}
	}
	if last := lastOf(attempts); last != nil && last.annotation(inputsAnnotation) == p.renderer.inputs() {
		if err := p.checkAttempts(last); err != nil {
			p.useAll(last)
			return err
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
	p.useAll(next, crds...)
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
		p.use(operator.Optional, at, "get")
		if live, _ := p.objects.get(ctx, at); live == nil { // One that may not be read is created too.
			p.record("create", at, nil, nil)
		}
	}
	if err := p.check(ctx, next, deployed, attempts, crds, false); err != nil {
		return err
	}
	op := deployOperation(next, deployed)
	if err := p.planHooks(ctx, next, deployed, op.pre, op.post); err != nil {
		return err
	}
	return p.planObjects(ctx, next, deployed, attempts)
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

func (p *planner) planUninstall(ctx context.Context) error {
	p.plan.Action, p.plan.Reason = operator.Uninstall, "it is being deleted"
	live, err := p.loadForUninstall(ctx)
	if errors.Is(err, errNotOurs) || err == nil && len(live) > 0 && !p.holds(live[0]) {
		p.plan.Action, p.plan.Reason = operator.Skip, "it is being deleted, and holds no release"
		return nil
	} else if err != nil {
		return err
	}
	if len(live) > 0 {
		if err := p.planHooks(ctx, live[0], live[0], release.HookPreDelete, release.HookPostDelete); err != nil {
			return err
		}
	}
	return p.planDeletions(ctx, p.toUninstall(ctx, live), nil, operator.Now)
}

// planHooks lists the hooks of r that would run. It records a change for each that is new or differs from its form in
// deployed, which can be nil.
func (p *planner) planHooks(ctx context.Context, r, deployed *revision, events ...release.HookEvent) error {
	previous, err := p.objects.index(everythingOf(deployed))
	if err != nil {
		return err
	}
	for _, event := range events {
		hooks, err := hooksFor(r.Release, event)
		if err != nil {
			return err
		}
		for _, h := range hooks {
			at, _ := p.objects.locate(h.object) // An earlier step may define its kind.
			p.plan.Hooks = append(p.plan.Hooks, fmt.Sprintf("%s %s", event, at))
			verb := p.planHookWrite(ctx, h, at)
			if before := previous[at.ref]; verb != "" && !before.equal(h.object) {
				previous[at.ref] = h.object
				p.plan.Changes = append(p.plan.Changes, operator.Change{
					Verb: verb, Kind: at.kind.Kind, Namespace: at.namespace, Name: at.name, Hook: string(event), Diff: publicDiff(before.content(), h.content(), p.secrets),
				})
			}
		}
	}
	return nil
}

// planHookWrite notes the verbs that running a hook takes, and returns the one that writes its object, or "".
func (p *planner) planHookWrite(ctx context.Context, h hook, at target) string {
	p.use(operator.Now, at, "get")
	if h.has(release.HookSucceeded) {
		p.use(operator.Now, at, "delete")
	}
	verb := "create"
	if earlier, _ := p.objects.get(ctx, at); earlier != nil { // One that may not be read is reported as lacking.
		switch how, err := p.objects.judgeEarlier(ctx, h, at, earlier); {
		case err != nil:
		case how == keepEarlier:
			return ""
		case how == patchEarlier:
			verb = "patch"
		default:
			p.use(operator.Now, at, "delete")
		}
	}
	p.use(operator.Now, at, verb)
	return verb
}

// planObjects records what takes the objects from deployed, which can be nil, to next, and deletes the rest of deployed and attempts.
func (p *planner) planObjects(ctx context.Context, next, deployed *revision, attempts []*revision) error {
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
		changed := !o.equal(ch.previous)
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
	earlier := retired(objectsOf(deployed))
	for _, attempt := range attempts {
		earlier = append(earlier, undone(attempt, attempt.objects)...)
	}
	return p.planDeletions(ctx, earlier, everythingOf(next), operator.Later)
}

func (p *planner) planDeletions(ctx context.Context, candidates []candidate, spare []object, need operator.Need) error {
	failures := p.objects.eachCandidate(ctx, candidates, spare, func(_ candidate, at target, _ *unstructured.Unstructured, v verdict) error {
		if v.delete {
			p.use(need, at, "delete")
			p.plan.Changes = append(p.plan.Changes, operator.Change{Verb: "delete", Kind: at.kind.Kind, Namespace: at.namespace, Name: at.name})
		}
		return nil
	})
	return cmp.Or(failures...)
}

// record adds a write to the plan. before and after can be nil, and are changed.
func (p *planner) record(verb string, at target, before, after *unstructured.Unstructured) {
	p.use(operator.Now, at, verb)
	p.plan.Changes = append(p.plan.Changes, operator.Change{Verb: verb, Kind: at.kind.Kind, Namespace: at.namespace, Name: at.name, Diff: publicDiff(before, after, p.secrets)})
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
	case redact.Hidden:
		if earlier, ok := earlier.(redact.Hidden); ok && earlier != value && earlier.String() == value.String() {
			return value.String() + " (changed)"
		}
	}
	return value
}
