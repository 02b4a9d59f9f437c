package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
)

// storageError is a failure to read or write a revision. It says nothing against the release.
type storageError struct{ error }

func (e storageError) Unwrap() error { return e.error }

// errNotOurs is a release of the resource's name that is something else's.
var errNotOurs = errors.New("the release's name is taken")

// loadHistory reads the release's revisions from the server.
func (p *pass) loadHistory(ctx context.Context) error {
	var list corev1.SecretList
	if err := p.reader.List(ctx, &list, client.InNamespace(p.namespace), client.MatchingLabels{"owner": "helm", "name": p.cr.GetName()}); err != nil {
		return storageError{fmt.Errorf("reading the release: %w", err)}
	}
	p.history, p.stored, p.loadedAt = nil, map[string]string{}, time.Now()
	for i := range list.Items {
		secret := &list.Items[i]
		p.stored[secret.Name] = secret.ResourceVersion
		p.history = append(p.history, &revision{secret: secret})
	}
	slices.SortFunc(p.history, func(a, b *revision) int { return cmp.Compare(a.number(), b.number()) })
	for _, r := range p.history {
		if owner := metav1.GetControllerOf(r.secret); owner != nil && !p.owns(r.secret) {
			return fmt.Errorf("%w: %s/%s belongs to %s %s", errNotOurs, p.namespace, p.cr.GetName(), owner.Kind, owner.Name)
		}
	}
	return nil
}

// split returns the deployed revision, if any, and the attempts that follow it.
func (p *pass) split() (deployed *revision, attempts []*revision) {
	for _, r := range p.history {
		switch r.status() {
		case common.StatusDeployed:
			deployed, attempts = r, nil
		case common.StatusSuperseded:
			if deployed != nil && deployed.status() == common.StatusDeployed {
				// A rollback that fails gives this status to the failed upgrade before it.
				attempts = append(attempts, r)
			} else {
				// Helm supersedes one revision before it marks the next as deployed.
				deployed, attempts = r, nil
			}
		case common.StatusUninstalled:
			deployed, attempts = nil, nil
		default:
			attempts = append(attempts, r)
		}
	}
	return deployed, attempts
}

// open decodes revisions, of which any can be nil, and learns their secrets.
func (p *pass) open(revisions ...*revision) error {
	for _, r := range revisions {
		if r == nil || r.Release != nil {
			continue
		}
		decoded, err := decodeRelease(r.secret.Data[releaseKey])
		if err == nil {
			r.Release = decoded
			err = p.parse(r)
		}
		if err != nil {
			r.Release = nil
			return storageError{fmt.Errorf("reading the Secret %s: %w", r.secret.Name, err)}
		}
		var hidden []string
		if json.Unmarshal(r.secret.Data[hiddenKey], &hidden) == nil {
			p.secrets.add(hidden...)
		}
	}
	return nil
}

func (p *pass) parse(r *revision) (err error) {
	if r.objects, err = parseManifest(r.Manifest, r.Version); err != nil {
		return err
	}
	hooks, err := hookObjects(r.Release)
	for _, o := range slices.Concat(r.objects, hooks) {
		p.secrets.allow(o.name, o.namespace)
		if o.kind == secretKind {
			p.secrets.learn(o.content().Object)
		}
	}
	return err
}

// checkChart refuses a revision of another chart.
func (p *pass) checkChart(r *revision, chartName string) error {
	if r.Chart.Name() == chartName {
		return nil
	}
	return fmt.Errorf("%w: %s/%s is a release of the chart %s, not of %s", errNotOurs, p.namespace, p.cr.GetName(), r.Chart.Name(), chartName)
}

// stamp records what r was found or made to be the render of. It also keeps the
// secrets that r shows, since those from lookup could not be told after a restart.
func (p *pass) stamp(r *revision) {
	r.setNote(inputsAnnotation, p.inputs)
	r.setNote(serverAnnotation, p.facts.digest)
	delete(r.secret.Data, hiddenKey)
	if len(p.lookups) == 0 {
		return
	}
	if shown := p.secrets.within(r.Manifest + r.Info.Notes); len(shown) > 0 {
		r.secret.Data[hiddenKey], _ = json.Marshal(shown) // They are strings.
	}
}

// newRevision returns an empty revision, which takes the place of earlier if that is not nil.
func (p *pass) newRevision(number int, earlier *revision) *revision {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.namespace,
			Name:      fmt.Sprintf("sh.helm.release.v1.%s.v%d", p.cr.GetName(), number),
			Labels:    map[string]string{"owner": "helm", "name": p.cr.GetName(), "version": strconv.Itoa(number)},
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{},
	}
	if earlier != nil {
		secret.UID, secret.ResourceVersion = earlier.secret.UID, earlier.secret.ResourceVersion
	}
	return &revision{secret: secret}
}

// setStatus stores an opened revision with a new status.
func (p *pass) setStatus(ctx context.Context, r *revision, status common.Status, description string) error {
	r.SetStatus(status, description)
	data, err := encodeRelease(r.Release)
	if err != nil {
		return storageError{fmt.Errorf("storing revision %d: %w", r.Version, err)}
	}
	r.secret.Data[releaseKey], r.secret.Labels["status"] = data, status.String()
	return p.save(ctx, r)
}

// save stores r's Secret, unless another writer has been there since it was read.
func (p *pass) save(ctx context.Context, r *revision) (err error) {
	r.secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(p.cr, p.cr.GroupVersionKind())}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	if r.secret.ResourceVersion == "" {
		r.secret.Labels["createdAt"] = now
		if err = p.client.Create(ctx, r.secret); apierrors.IsNotFound(err) && !p.controller.Namespaced {
			if err = p.createNamespace(ctx); err == nil {
				err = p.client.Create(ctx, r.secret)
			}
		}
	} else {
		r.secret.Labels["modifiedAt"] = now
		err = p.client.Update(ctx, r.secret, truce.Strict)
	}
	if err != nil {
		return storageError{fmt.Errorf("storing revision %d: %w", r.number(), err)}
	}
	p.stored[r.secret.Name] = r.secret.ResourceVersion
	if at := slices.IndexFunc(p.history, func(known *revision) bool { return known.secret.Name == r.secret.Name }); at >= 0 {
		p.history[at] = r
	} else {
		p.history = append(p.history, r)
	}
	return nil
}

// drop deletes revisions, in order.
func (p *pass) drop(ctx context.Context, revisions ...*revision) error {
	for _, r := range slices.Clone(revisions) {
		if err := p.client.Delete(ctx, r.secret, client.Preconditions{UID: &r.secret.UID}); client.IgnoreNotFound(err) != nil {
			return storageError{fmt.Errorf("deleting revision %d: %w", r.number(), err)}
		}
		delete(p.stored, r.secret.Name)
		p.history = slices.DeleteFunc(p.history, func(known *revision) bool { return known == r })
	}
	return nil
}

// tidy leaves deployed as the only revision of that status, and the history within its bound.
func (p *pass) tidy(ctx context.Context, deployed *revision) error {
	if err := p.drop(ctx, p.history[:max(0, slices.Index(p.history, deployed)+1-p.maxHistory)]...); err != nil {
		return err
	}
	for _, r := range p.history {
		if r == deployed || r.status() != common.StatusDeployed {
			continue
		}
		if err := p.open(r); err != nil {
			return err
		}
		if err := p.setStatus(ctx, r, common.StatusSuperseded, r.Info.Description); err != nil {
			return err
		}
	}
	return nil
}

// historyMoved reports whether someone else may have written the release since it was loaded.
func (p *pass) historyMoved(ctx context.Context) bool {
	m := p.mirrors.ofReleases(ctx, p.namespace)
	if m == nil {
		return time.Since(p.loadedAt) > unwatchedPoll
	}
	for _, version := range p.stored {
		if m.behind(version) {
			return false // The event of our own write is still to come, and brings another pass.
		}
	}
	shown := map[string]string{}
	for _, secret := range m.indexed(p.namespace + "/" + p.cr.GetName()) {
		shown[secret.Name] = secret.ResourceVersion
	}
	return !maps.Equal(shown, p.stored)
}
