package ansible

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	runningType    = "Running"
	successfulType = "Successful"
	failureType    = "Failure"
	readyType      = "Ready"

	runInProgress = "RunInProgress"
	runSucceeded  = "RunSucceeded"
	runFailed     = "RunFailed"
	runFinalizing = "RunFinalizing"

	cannotStart = "The run cannot start: "
	yes, no     = metav1.ConditionTrue, metav1.ConditionFalse
)

// markRunning withdraws a success only if it was another generation's, so that
// Successful and Ready do not flap in each period.
func markRunning(s operator.Status, cr *unstructured.Unstructured) {
	running := operator.Condition{Type: runningType, Status: yes, Reason: "Running", Message: "Running reconciliation"}
	s.SetCondition(running)
	last := s.Condition(successfulType)
	judged, _ := last["observedGeneration"].(int64)
	observed, _ := s.Fields["observedGeneration"].(int64)
	if last != nil && s.Generation > 0 && cmp.Or(judged, observed) == s.Generation {
		return
	}
	if running.Type, running.Status = successfulType, no; last != nil {
		s.SetCondition(running)
	}
	setReady(s, cr, operator.Condition{Status: no, Reason: runInProgress, Message: running.Message})
}

func markEnd(s operator.Status, cr *unstructured.Unstructured, out outcome) {
	switch {
	case out.interrupted:
		s.SetCondition(operator.Condition{Type: runningType, Status: no, Reason: "Interrupted", Message: "The operator shut down during the run"})
	case out.failure != "":
		s.Observe()
		s.SetCondition(operator.Condition{Type: runningType, Status: no, Reason: "Failed", Message: "Last reconciliation failed"})
		s.SetCondition(blank(successfulType))
		s.SetCondition(failureCondition(out))
		setReady(s, cr, operator.Condition{Status: no, Reason: runFailed, Message: out.failure})
	case out.requeue == 0: // A role that asks to be run again has not finished.
		const succeeded = "Last reconciliation succeeded"
		s.Observe()
		s.SetCondition(operator.Condition{Type: runningType, Status: yes, Reason: "Successful", Message: "Awaiting next reconciliation", Extra: result(out)})
		s.SetCondition(operator.Condition{Type: successfulType, Status: yes, Reason: "Successful", Message: succeeded})
		s.SetCondition(blank(failureType))
		setReady(s, cr, operator.Condition{Status: yes, Reason: runSucceeded, Message: succeeded})
	}
}

func failureCondition(out outcome) operator.Condition {
	return operator.Condition{Type: failureType, Status: yes, Reason: "Failed", Message: out.failure, Extra: result(out)}
}

// blank spells out the empty fields, which existing schemas and templates expect.
func blank(conditionType string) operator.Condition {
	return operator.Condition{Type: conditionType, Status: no, Extra: map[string]any{"reason": "", "message": ""}}
}

func result(out outcome) map[string]any {
	c := out.counts
	if c == nil {
		return nil
	}
	return map[string]any{"ansibleResult": map[string]any{
		"ok": c.OK, "changed": c.Changed, "skipped": c.Skipped, "failures": c.Failures,
		"completion": out.completed.UTC().Format("2006-01-02T15:04:05.000000-07:00"),
	}}
}

// setReady leaves Ready to a role that writes its own.
func setReady(s operator.Status, cr *unstructured.Unstructured, c operator.Condition) {
	if cr.GetDeletionTimestamp() != nil && c.Reason != runFailed {
		c = operator.Condition{Status: no, Reason: runFinalizing, Message: "The resource is being deleted"}
	}
	if c.Type = readyType; ownsReady(s) {
		s.SetCondition(c)
	}
}

func ownsReady(s operator.Status) bool {
	ready := s.Condition(readyType)
	reason, _ := ready["reason"].(string)
	return ready == nil || slices.Contains([]string{runInProgress, runSucceeded, runFailed, runFinalizing}, reason)
}

func couldNotStart(s operator.Status) bool {
	message, _ := s.Condition(failureType)["message"].(string)
	return strings.HasPrefix(message, cannotStart)
}

func removeOwnConditions(s operator.Status) {
	if ownsReady(s) {
		s.RemoveCondition(readyType)
	}
	s.RemoveCondition(runningType)
	s.RemoveCondition(successfulType)
	s.RemoveCondition(failureType)
	if left, _ := s.Fields["conditions"].([]any); len(left) == 0 {
		delete(s.Fields, "conditions")
	}
}
