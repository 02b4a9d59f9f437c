package helm

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"reflect"
	"slices"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// sighting is a version of an object that was as the chart wants it.
type sighting struct {
	wanted  [sha256.Size]byte
	version string
	// body digests all but metadata and status, with the server's defaults and spellings.
	body   [sha256.Size]byte
	health kstatus.Status
	why    string

	repairs backoff
}

func (p *pass) sight(o object, at target, live *unstructured.Unstructured) {
	s := &sighting{wanted: sha256.Sum256(o.json), version: live.GetResourceVersion(), body: sha256.Sum256(toJSON(bodyOf(live)))}
	if result, err := kstatus.Compute(live); err == nil {
		s.health, s.why = result.Status, result.Message
	} else {
		s.health, s.why = kstatus.UnknownStatus, err.Error()
	}
	if s.health == kstatus.CurrentStatus {
		s.why = ""
	}
	p.seen[at.ref] = s
}

func bodyOf(obj *unstructured.Unstructured) map[string]any {
	body := maps.Clone(obj.Object)
	delete(body, "metadata")
	delete(body, "status")
	return body
}

// repairDrift brings back what has been changed or deleted, and returns the
// objects that are not ready. While the mirrors show no change, it sends no request.
func (p *pass) repairDrift(ctx context.Context) (unready []unreadiness, err error) {
	var failures []error
	for _, o := range p.deployed.objects {
		at, err := p.locate(o)
		s := p.seen[at.ref]
		if s == nil {
			s = &sighting{}
			p.seen[at.ref] = s
		}
		if !s.repairs.holds(p.attemptKey) {
			if err == nil {
				err = p.repair(ctx, o, at, s)
			}
			if err != nil {
				p.secrets.add(p.deployed.secrets...)
			}
			p.record(&s.repairs, err)
		}
		if s.repairs.err != nil {
			p.retryAt(s.repairs)
			failures = append(failures, s.repairs.err)
		} else if s = p.seen[at.ref]; s.health != kstatus.CurrentStatus {
			unready = append(unready, unreadiness{at.ref, s.health, blank(s.why, p.deployed.secrets)})
		}
	}
	return unready, errors.Join(failures...)
}

func (p *pass) repair(ctx context.Context, o object, at target, last *sighting) error {
	if last.wanted != sha256.Sum256(o.json) {
		last = nil
	}
	if m := p.mirrors.ofObjects(ctx, at, p.chartName); m == nil {
		p.unwatched = true
	} else if last != nil && m.behind(last.version) {
		return nil
	} else if mirrored := m.find(at.ref); mirrored != nil {
		if last != nil && last.version == mirrored.ResourceVersion {
			return nil
		}
		if live := fromJSON(mirrored.json); p.intact(o, at, live, last) {
			p.sight(o, at, live)
			return nil
		}
	}
	c, err := p.prepare(ctx, o, map[ref]object{at.ref: o})
	if err != nil {
		return err
	}
	if c.live != nil && (last != nil && last.version == c.live.GetResourceVersion() || p.intact(o, at, c.live, last)) {
		p.sight(o, at, c.live)
		return nil
	}
	p.log.V(1).Info("Applying an object that has changed", "object", at.String())
	return p.apply(ctx, c)
}

// intact reports whether live surely needs no apply. last can be nil.
func (p *pass) intact(o object, at target, live *unstructured.Unstructured, last *sighting) bool {
	wanted := p.marked(o, at)
	for _, field := range []string{"labels", "annotations"} {
		want, _, _ := unstructured.NestedFieldNoCopy(wanted.Object, "metadata", field)
		have, _, _ := unstructured.NestedFieldNoCopy(live.Object, "metadata", field)
		if !covers(have, want) {
			return false
		}
	}
	for _, owner := range wanted.GetOwnerReferences() {
		if !slices.ContainsFunc(live.GetOwnerReferences(), func(have metav1.OwnerReference) bool { return have.UID == owner.UID }) {
			return false
		}
	}
	if last != nil {
		return last.body == sha256.Sum256(toJSON(bodyOf(live)))
	}
	return covers(bodyOf(live), bodyOf(wanted))
}

// covers reports whether have holds all of want. Where the server spells a value
// another way it says no, which costs one apply that changes nothing.
func covers(have, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		have, ok := have.(map[string]any)
		for key, child := range want {
			if !covers(have[key], child) {
				return false
			}
		}
		return ok
	case []any:
		have, _ := have.([]any)
		return slices.EqualFunc(have, want, covers)
	}
	return reflect.DeepEqual(have, want) || have == nil && want == ""
}
