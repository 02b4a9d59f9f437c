package ansible

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	runningType    = "Running"
	successfulType = "Successful"
	failureType    = "Failure"

	runningMessage   = "Running reconciliation"
	succeededMessage = "Last reconciliation succeeded"
	cannotStart      = "The run cannot start: "

	yes, no = metav1.ConditionTrue, metav1.ConditionFalse
)

// markRunning withdraws a success only if it was another generation's, so that
// Successful does not flap in each period.
func markRunning(s operator.Status, cr *unstructured.Unstructured) {
	last := s.Condition(successfulType)
	judged, _ := last["observedGeneration"].(int64)
	observed, _ := s.Fields["observedGeneration"].(int64)
	sameSpec := last != nil && s.Generation > 0 && cmp.Or(judged, observed) == s.Generation
	ready := readyAtStart(s, sameSpec)

	if last["status"] == string(yes) {
		moveToEnd(s, successfulType)
	}
	if last != nil && !sameSpec {
		s.SetCondition(operator.Condition{Type: successfulType, Status: no, Reason: "Running", Message: runningMessage})
	}
	set(s, operator.Condition{Type: runningType, Status: yes, Reason: "Running", Message: runningMessage})
	ready.apply(s, cr)
}

func markEnd(s operator.Status, cr *unstructured.Unstructured, out outcome) {
	ready := readyAtEnd(s, out)
	switch {
	case out.interrupted:
		set(s, operator.Condition{Type: runningType, Status: no, Reason: "Interrupted", Message: "The operator shut down during the run"})
	case out.failure != "":
		failedBefore := s.Condition(failureType)["status"] == string(yes)
		s.Observe()
		set(s, operator.Condition{Type: runningType, Status: no, Reason: "Failed", Message: "Last reconciliation failed"})
		set(s, failureCondition(out))
		if s.SetCondition(blank(successfulType)); !failedBefore {
			moveToEnd(s, successfulType)
		}
	case out.requeue > 0: // A role that asks to be run again has not finished.
		s.Observe()
	default:
		s.Observe()
		set(s, operator.Condition{Type: runningType, Status: yes, Reason: "Successful", Message: "Awaiting next reconciliation", Extra: result(out)})
		s.SetCondition(operator.Condition{Type: successfulType, Status: yes, Reason: "Successful", Message: succeededMessage})
		moveToEnd(s, successfulType)
		set(s, blank(failureType))
	}
	ready.apply(s, cr)
}

// set keeps operator-sdk's order, on which printer columns such as conditions[0]
// rely: a condition moves to the end when its status or reason changes, and Failure always.
func set(s operator.Status, c operator.Condition) {
	stored := s.Condition(c.Type)
	if s.SetCondition(c); c.Type == failureType || stored["status"] != string(c.Status) || stored["reason"] != c.Reason {
		moveToEnd(s, c.Type)
	}
}

func moveToEnd(s operator.Status, conditionType string) {
	if c := s.Condition(conditionType); c != nil {
		s.RemoveCondition(conditionType)
		others, _ := s.Fields["conditions"].([]any)
		s.Fields["conditions"] = append(others, c)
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

func couldNotStart(s operator.Status) bool {
	message, _ := s.Condition(failureType)["message"].(string)
	return strings.HasPrefix(message, cannotStart)
}

func removeOwnConditions(s operator.Status) {
	if ownsReady(s) || leftByFirstRelease(s) {
		s.RemoveCondition(readyType)
	}
	s.RemoveCondition(runningType)
	s.RemoveCondition(successfulType)
	s.RemoveCondition(failureType)
	if left, _ := s.Fields["conditions"].([]any); len(left) == 0 {
		delete(s.Fields, "conditions")
	}
}
