package helm

import (
	"bytes"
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
	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
)

// history is the stored revisions of one release.
type history struct {
	*owner
	client  client.Client
	reader  client.Reader
	secrets *secrets
	// revisions are in order. They are nil until load.
	revisions []*revision
}

// errNotOurs is a release of the resource's name that is something else's.
var errNotOurs = errors.New("the release's name is taken")

func ignoreNotOurs(err error) error {
	if errors.Is(err, errNotOurs) {
		return nil
	}
	return err
}

// load reads the release's revisions from the server.
func (h *history) load(ctx context.Context) error {
	var list corev1.SecretList
	if err := h.reader.List(ctx, &list, client.InNamespace(h.namespace), client.MatchingLabels{"owner": "helm", "name": h.cr.GetName()}); err != nil {
		return storageError{fmt.Errorf("reading the release: %w", err)}
	}
	h.revisions = make([]*revision, len(list.Items))
	for i := range list.Items {
		h.revisions[i] = &revision{secret: &list.Items[i]}
	}
	slices.SortFunc(h.revisions, func(a, b *revision) int { return cmp.Compare(a.number(), b.number()) })
	for _, r := range h.revisions {
		if owner := metav1.GetControllerOf(r.secret); owner != nil && !h.owns(r.secret) {
			return fmt.Errorf("%w: %s/%s belongs to %s %s", errNotOurs, h.namespace, h.cr.GetName(), owner.Kind, owner.Name)
		}
	}
	return nil
}

func (h *history) loaded() bool { return h.revisions != nil }

// split returns the deployed revision, if any, and the attempts that follow it.
func (h *history) split() (deployed *revision, attempts []*revision) {
	for _, r := range h.revisions {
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
func (h *history) open(revisions ...*revision) error {
	for _, r := range revisions {
		if r == nil || r.Release != nil {
			continue
		}
		decoded, err := decodeRelease(r.secret.Data[releaseKey])
		if err == nil {
			r.Release = decoded
			err = h.parse(r)
		}
		if err != nil {
			r.Release = nil
			return storageError{fmt.Errorf("reading the Secret %s: %w", r.secret.Name, err)}
		}
		var hidden []string
		if json.Unmarshal(r.secret.Data[hiddenKey], &hidden) == nil {
			h.secrets.add(hidden...)
		}
	}
	return nil
}

func (h *history) parse(r *revision) (err error) {
	if r.objects, err = parseManifest(r.Manifest, r.Version); err != nil {
		return err
	}
	for _, o := range everythingOf(r) {
		h.secrets.allow(o.name, o.namespace)
		if bytes.Contains(o.json, []byte(secretKind.Kind)) {
			h.secrets.learn(o.content().Object)
		}
	}
	return nil
}

// checkChart refuses a revision of another chart. r can be nil.
func (h *history) checkChart(r *revision) error {
	if r == nil || r.Chart.Name() == h.chartName {
		return nil
	}
	return fmt.Errorf("%w: %s/%s is a release of the chart %s, not of %s", errNotOurs, h.namespace, h.cr.GetName(), r.Chart.Name(), h.chartName)
}

// newRevision returns rendered as a revision, which takes the place of the stored one of its
// number if there is one. It has the labels that users gave the newest, as in Helm.
func (h *history) newRevision(rendered *release.Release) (*revision, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: h.namespace, Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", h.cr.GetName(), rendered.Version)},
		Type:       "helm.sh/release.v1",
		Data:       map[string][]byte{},
	}
	if newest := lastOf(h.revisions); newest != nil {
		secret.Labels = maps.Clone(newest.secret.Labels)
		delete(secret.Labels, "modifiedAt")
		if newest.number() == rendered.Version {
			secret.UID, secret.ResourceVersion = newest.secret.UID, newest.secret.ResourceVersion
		}
	}
	secret.Labels = with(secret.Labels, map[string]string{"owner": "helm", "name": h.cr.GetName(), "version": strconv.Itoa(rendered.Version)})
	r := &revision{secret: secret, Release: rendered}
	return r, h.parse(r)
}

// lastOf returns nil for no revisions.
func lastOf(revisions []*revision) *revision {
	if len(revisions) == 0 {
		return nil
	}
	return revisions[len(revisions)-1]
}

// setStatus stores an opened revision with a new status.
func (h *history) setStatus(ctx context.Context, r *revision, status common.Status, description string) error {
	r.SetStatus(status, description)
	data, err := pack(r.Release)
	if err != nil {
		return storageError{fmt.Errorf("storing revision %d: %w", r.Version, err)}
	}
	r.secret.Data[releaseKey], r.secret.Labels["status"] = data, status.String()
	return h.save(ctx, r)
}

// save stores r's Secret, unless another writer has been there since it was read.
func (h *history) save(ctx context.Context, r *revision) (err error) {
	r.secret.OwnerReferences = h.reference()
	now := strconv.FormatInt(time.Now().Unix(), 10)
	if r.secret.ResourceVersion == "" {
		r.secret.Labels["createdAt"] = now
		if err = h.client.Create(ctx, r.secret); apierrors.IsNotFound(err) && !h.controller.Namespaced {
			// Others may come to use the namespace, so it is never deleted.
			if err = client.IgnoreAlreadyExists(h.client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: h.namespace}})); err == nil {
				err = h.client.Create(ctx, r.secret)
			}
		}
	} else {
		r.secret.Labels["modifiedAt"] = now
		err = h.client.Update(ctx, r.secret, truce.Strict)
	}
	if err != nil {
		return storageError{fmt.Errorf("storing revision %d: %w", r.number(), err)}
	}
	if at := slices.IndexFunc(h.revisions, func(known *revision) bool { return known.secret.Name == r.secret.Name }); at >= 0 {
		h.revisions[at] = r
	} else {
		h.revisions = append(h.revisions, r)
	}
	return nil
}

// drop deletes revisions, in order.
func (h *history) drop(ctx context.Context, revisions ...*revision) error {
	for _, r := range slices.Clone(revisions) {
		if err := h.client.Delete(ctx, r.secret, client.Preconditions{UID: &r.secret.UID}); client.IgnoreNotFound(err) != nil {
			return storageError{fmt.Errorf("deleting revision %d: %w", r.number(), err)}
		}
		h.revisions = slices.DeleteFunc(h.revisions, func(known *revision) bool { return known == r })
	}
	return nil
}

// tidy leaves deployed as the only revision of that status, and the history within limit.
func (h *history) tidy(ctx context.Context, deployed *revision, limit int) error {
	if err := h.drop(ctx, h.revisions[:max(0, slices.Index(h.revisions, deployed)+1-limit)]...); err != nil {
		return err
	}
	for _, r := range h.revisions {
		if r == deployed || r.status() != common.StatusDeployed {
			continue
		}
		if err := h.open(r); err != nil {
			return err
		}
		if err := h.setStatus(ctx, r, common.StatusSuperseded, r.Info.Description); err != nil {
			return err
		}
	}
	return nil
}

// versions returns the resourceVersion of each revision's Secret, by its name.
func (h *history) versions() map[string]string {
	versions := map[string]string{}
	for _, r := range h.revisions {
		versions[r.secret.Name] = r.secret.ResourceVersion
	}
	return versions
}
