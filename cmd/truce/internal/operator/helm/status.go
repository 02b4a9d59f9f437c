package helm

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	initialized    = "Initialized"
	deployedType   = "Deployed"
	releaseFailed  = "ReleaseFailed"
	irreconcilable = "Irreconcilable"
	ready          = "Ready"

	installSuccessful   = "InstallSuccessful"
	upgradeSuccessful   = "UpgradeSuccessful"
	uninstallSuccessful = "UninstallSuccessful"
	objectKept          = "ObjectKept"
	reconcileError      = "ReconcileError"
	uninstallError      = "UninstallError"

	// maxUnready is how many objects the Ready condition names.
	maxUnready = 5
)

// releaseError is a failure with the reason that ReleaseFailed gives for it.
// With no reason, it makes the resource Irreconcilable instead.
type releaseError struct {
	reason string
	error
}

func (e releaseError) Unwrap() error { return e.error }

// renderError is a failure to render an upgrade. operator-sdk meets it while
// comparing, and so users know it as Irreconcilable.
type renderError struct{ error }

// releaseFailure marks err, which is not nil, as an install's if deployed is nil, or else an upgrade's.
func releaseFailure(deployed *revision, err error) error {
	switch {
	case errors.As(err, &renderError{}):
		return err
	case deployed == nil:
		return releaseError{reason: "InstallError", error: err}
	default:
		return releaseError{reason: "UpgradeError", error: err}
	}
}

// summary is what reconciles need of the deployed revision.
type summary struct {
	number               int
	install              bool
	namespace, chartName string
	// objects has each once, in its last form.
	objects []object
	// notes and manifest have their secrets hidden.
	notes, manifest string
	// secrets are those that an error about one of objects could quote.
	secrets []string
}

func summarize(r *revision, objects []object, s *secrets) *summary {
	return &summary{
		number: r.Version, install: isInstall(r.Release), chartName: r.Chart.Name(), objects: objects,
		notes: s.publicNotes(r), manifest: s.publicManifest(r),
		secrets: s.within(r.Manifest),
	}
}

// report is what a reconcile has to tell.
type report struct {
	failure, driftErr error
	waiting           *waiting
	unready           []unreadiness
}

type unreadiness struct {
	at     ref
	health kstatus.Status
	why    string
}

func (rc *reconcile) writeSynced(s operator.Status, r report) {
	s.Observe()
	s.SetCondition(operator.Condition{Type: initialized, Status: metav1.ConditionTrue})
	// With no deployed revision, deployedRelease is left as it is: it names what to delete if the release's Secrets are
	// lost.
	if d := rc.state.deployed; d != nil {
		s.Fields["deployedRelease"] = map[string]any{"name": rc.cr.GetName(), "namespace": d.namespace, "revision": int64(d.number), "manifest": d.manifest}
		reason := upgradeSuccessful
		if d.install {
			reason = installSuccessful
		}
		// Setting the condition would mark it with the current generation, whose spec may not be deployed yet.
		if r.failure == nil && r.waiting == nil || s.Condition(deployedType) == nil {
			s.SetCondition(operator.Condition{Type: deployedType, Status: metav1.ConditionTrue, Reason: reason, Message: d.notes})
		}
	}
	writeFailures(s, r)
	s.SetCondition(readiness(r))
}

func (rc *reconcile) writeFinalized(s operator.Status, r report) {
	s.Observe()
	writeFailures(s, r)
	condition := readiness(r)
	if r.failure == nil && r.waiting == nil {
		delete(s.Fields, "deployedRelease")
		condition = operator.Condition{Type: ready, Status: metav1.ConditionFalse, Reason: "Uninstalled"}
	}
	if r.failure == nil && (r.waiting == nil || r.waiting.removal) {
		s.SetCondition(operator.Condition{Type: deployedType, Status: metav1.ConditionFalse, Reason: uninstallSuccessful, Message: condition.Message})
	}
	s.SetCondition(condition)
}

func writeFailures(s operator.Status, r report) {
	others := r.driftErr
	if failure, _ := errors.AsType[releaseError](r.failure); failure.reason != "" {
		s.SetCondition(operator.Condition{Type: releaseFailed, Status: metav1.ConditionTrue, Reason: failure.reason, Message: failure.Error()})
	} else {
		s.RemoveCondition(releaseFailed)
		others = errors.Join(r.failure, r.driftErr)
	}
	if others != nil {
		s.SetCondition(operator.Condition{Type: irreconcilable, Status: metav1.ConditionTrue, Reason: reconcileError, Message: others.Error()})
	} else {
		s.RemoveCondition(irreconcilable)
	}
}

func readiness(r report) operator.Condition {
	c := operator.Condition{Type: ready, Status: metav1.ConditionFalse, Reason: "Progressing"}
	switch err := cmp.Or(r.failure, r.driftErr); {
	case r.waiting != nil:
		c.Message = r.waiting.Error()
	case err != nil:
		failure, _ := errors.AsType[releaseError](err)
		c.Reason, c.Message = cmp.Or(failure.reason, reconcileError), err.Error()
	case len(r.unready) == 0:
		c.Status, c.Reason = metav1.ConditionTrue, "ObjectsReady"
	default:
		var lines []string
		for _, u := range r.unready {
			if u.health == kstatus.FailedStatus {
				c.Reason = "ObjectFailed"
			}
			lines = append(lines, fmt.Sprintf("%s: %s", u.at, u.why))
		}
		if more := len(lines) - maxUnready; more > 0 {
			lines = append(lines[:maxUnready], fmt.Sprintf("and %d more", more))
		}
		c.Message = strings.Join(lines, "; ")
	}
	return c
}
