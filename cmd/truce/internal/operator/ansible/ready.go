package ansible

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	readyType = "Ready"
	runFailed = "RunFailed"
)

// The operator's own Ready is one of these, or False with the reason runFailed.
var (
	// inProgress is not False: a role that finds Ready False already may not write
	// its own, which a success would then seem to overrule.
	inProgress = operator.Condition{Type: readyType, Status: metav1.ConditionUnknown, Reason: "RunInProgress", Message: runningMessage}
	succeeded  = operator.Condition{Type: readyType, Status: yes, Reason: "RunSucceeded", Message: succeededMessage}
	finalizing = operator.Condition{Type: readyType, Status: no, Reason: "RunFinalizing", Message: "The resource is being deleted"}
)

// A readyChange is what to do with the condition Ready. It is decided on the stored
// status, and applied after the other conditions have been set.
type readyChange struct {
	// own is false if Ready is the role's, which is never touched.
	own    bool
	remove bool
	// to is zero to keep the condition as it is.
	to operator.Condition
}

func readyAtStart(s operator.Status, sameSpec bool) readyChange {
	ready, running := s.Condition(readyType), s.Condition(runningType)
	change := readyChange{own: ownsReady(s) || leftByFirstRelease(s)}
	ran, known := running["observedGeneration"].(int64)
	switch {
	case ready == nil && running != nil && (!known || ran == s.Generation):
		// The role is polling, or operator-sdk ran it last.
	case ready["status"] != string(yes) || !sameSpec:
		change.to = inProgress
	}
	return change
}

func readyAtEnd(s operator.Status, out outcome) readyChange {
	change := readyChange{own: ownsReady(s)}
	switch {
	case out.interrupted:
	case dropped(s, "reason"):
		// Without reasons, a verdict could not be told from the role's.
		change.remove = true
	case out.failure != "":
		change.to = operator.Condition{Type: readyType, Status: no, Reason: runFailed, Message: out.failure}
	case out.requeue > 0:
		// The role may be waiting, or may poll for ever, so neither verdict is safe.
		change.remove = s.Condition(readyType)["status"] != string(yes)
	default:
		change.to = succeeded
	}
	return change
}

// apply leaves Ready last, so that the other conditions have the places that operator-sdk gives them.
func (c readyChange) apply(s operator.Status, cr *unstructured.Unstructured) {
	switch {
	case !c.own:
		return
	case cr.GetDeletionTimestamp() != nil && c.to.Reason != runFailed:
		s.SetCondition(finalizing)
	case c.remove:
		s.RemoveCondition(readyType)
	case c.to.Type != "":
		s.SetCondition(c.to)
	}
	moveToEnd(s, readyType)
}

// ownsReady reports whether Ready is absent, or just as the operator writes it.
func ownsReady(s operator.Status) bool {
	if s.Condition(readyType) == nil || readyIs(s, inProgress) {
		return true
	}
	failure, _ := s.Condition(failureType)["message"].(string)
	return !dropped(s, "reason") &&
		(readyIs(s, succeeded) || readyIs(s, finalizing) || readyIs(s, operator.Condition{Status: no, Reason: runFailed, Message: failure}))
}

// leftByFirstRelease recognises the status False that a run in progress once had.
func leftByFirstRelease(s operator.Status) bool {
	c := inProgress
	c.Status = no
	return !dropped(s, "reason") && readyIs(s, c)
}

func readyIs(s operator.Status, c operator.Condition) bool {
	ready := s.Condition(readyType)
	has := func(field, want string) bool { return ready[field] == want || ready[field] == nil && dropped(s, field) }
	return ready["status"] == string(c.Status) && has("reason", c.Reason) && has("message", c.Message)
}

// dropped reports whether the kind's schema drops a field of conditions. Running is always written with it.
func dropped(s operator.Status, field string) bool {
	running := s.Condition(runningType)
	return running != nil && running[field] == nil
}
