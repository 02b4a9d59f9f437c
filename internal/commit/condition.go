package commit

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// SetCondition puts wanted into obj's status.conditions, unless the stored one is about a later generation.
func SetCondition(obj client.Object, wanted metav1.Condition) error {
	return editConditions(obj, wanted.Type, func(stored object.Map) object.Map { return withCondition(stored, wanted, obj.GetGeneration()) })
}

// RemoveCondition takes one of obj's status.conditions away.
func RemoveCondition(obj client.Object, conditionType string) error {
	return editConditions(obj, conditionType, func(object.Map) object.Map { return nil })
}

// withCondition returns the stored condition, which can be nil, updated to wanted. Its other fields stay.
func withCondition(stored object.Map, wanted metav1.Condition, generation int64) object.Map {
	// A condition about a later generation stays. If the object has not reached that generation,
	// the condition dates from before a restore from backup, and is replaced.
	if observed, _ := stored["observedGeneration"].(int64); wanted.ObservedGeneration > 0 && wanted.ObservedGeneration < observed && observed <= generation {
		return stored
	}
	result := object.Map{}
	maps.Copy(result, stored)
	if stored["status"] != string(wanted.Status) || stored["lastTransitionTime"] == nil {
		if wanted.LastTransitionTime.IsZero() {
			wanted.LastTransitionTime = metav1.Now()
		}
		result["lastTransitionTime"] = wanted.LastTransitionTime.UTC().Format(time.RFC3339)
	}
	result["type"], result["status"] = wanted.Type, string(wanted.Status)
	for key, text := range map[string]string{"reason": wanted.Reason, "message": wanted.Message} {
		// Some schemas require the key, and some servers drop it when empty.
		if text != "" || stored == nil || stored[key] != nil {
			result[key] = text
		}
	}
	delete(result, "observedGeneration")
	if wanted.ObservedGeneration > 0 {
		result["observedGeneration"] = wanted.ObservedGeneration
	}
	return result
}

// editConditions replaces the condition of one type in obj. Nil stands for none.
// It goes through JSON, since built-in kinds each have a Go type of their own.
func editConditions(obj client.Object, conditionType string, edit func(stored object.Map) object.Map) error {
	content, err := object.ToMap(obj)
	if err != nil {
		return err
	}
	before, err := conditionsOf(content)
	if err != nil {
		return err
	}
	hasType := func(item any) bool {
		condition, _ := item.(object.Map)
		return condition["type"] == conditionType
	}
	conditions, at := slices.Clone(before), slices.IndexFunc(before, hasType)
	if at < 0 {
		conditions, at = append(conditions, nil), len(conditions)
	}
	stored, _ := conditions[at].(object.Map)
	wanted := edit(stored)
	if reflect.DeepEqual(wanted, stored) {
		return nil
	}
	if conditions[at] = wanted; wanted == nil {
		conditions = slices.Delete(conditions, at, at+1)
	}
	if content["status"] == nil {
		content["status"] = object.Map{}
	}
	_ = unstructured.SetNestedSlice(content, conditions, "status", "conditions") // conditionsOf has checked that status is a map.

	// The Go type may drop some or all of the condition, so the result is read back.
	result, err := object.FromMap(obj, content)
	if err == nil {
		content, err = object.ToMap(result)
	}
	if err != nil {
		return err
	}
	after, _ := conditionsOf(content)
	if wanted != nil && !slices.ContainsFunc(after, hasType) {
		return fmt.Errorf("truce: %T has no status.conditions", obj)
	}
	if !reflect.DeepEqual(before, after) {
		SetStatus(obj, result)
	}
	return nil
}

func conditionsOf(content object.Map) ([]any, error) {
	found, _, err := unstructured.NestedFieldNoCopy(content, "status", "conditions")
	conditions, isList := found.([]any)
	if err != nil || found != nil && !isList {
		return nil, errors.New("truce: status.conditions is not a list")
	}
	return conditions, nil
}
