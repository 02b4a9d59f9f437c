package controller

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// condition takes the Gateway API's many string types as they are.
func condition[Type, Reason ~string](conditionType Type, holds bool, reason Reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	// A message can quote the user at any length, and the schema has a limit.
	return metav1.Condition{Type: string(conditionType), Status: status, Reason: string(reason), Message: fmt.Sprintf("%.4096s", message)}
}

// setConditions puts verdicts on obj's generation into list, and reports whether that changed.
func setConditions(list *[]metav1.Condition, obj metav1.Object, verdicts ...metav1.Condition) (changed bool) {
	for _, verdict := range verdicts {
		verdict.ObservedGeneration = obj.GetGeneration()
		changed = meta.SetStatusCondition(list, verdict) || changed
	}
	return changed
}
