package commit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/merge"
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

// withCondition returns stored, which can be nil, as wanted would have it.
func withCondition(stored object.Map, wanted metav1.Condition, generation int64) object.Map {
	// One from beyond the object's generation is left from before a restore.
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
	conditions, at, err := findCondition(content, conditionType)
	if err != nil {
		return err
	}
	var stored object.Map
	if at >= 0 {
		stored, _ = conditions[at].(object.Map)
	}
	wanted := edit(stored)
	switch {
	case wanted == nil && at < 0:
		return nil
	case wanted == nil:
		conditions = slices.Delete(conditions, at, at+1)
	case at < 0:
		conditions = append(conditions, wanted)
	default:
		conditions[at] = wanted
	}

	status, _ := content["status"].(object.Map)
	edited := object.Map{}
	maps.Copy(edited, status)
	edited["conditions"] = conditions
	next := maps.Clone(content)
	next["status"] = edited
	result, err := object.FromMap(obj, next)
	if err == nil {
		next, err = object.ToMap(result)
	}
	if err != nil {
		return err
	}
	if _, at, _ = findCondition(next, conditionType); wanted != nil && at < 0 {
		return fmt.Errorf("truce: %T has no status.conditions", obj)
	}
	if len(merge.Diff(content, next)) > 0 {
		SetStatus(obj, result)
	}
	return nil
}

// findCondition returns a copy of the list of conditions, and the place of one or -1.
func findCondition(content object.Map, conditionType string) ([]any, int, error) {
	found, _, err := unstructured.NestedFieldNoCopy(content, "status", "conditions")
	conditions, isList := found.([]any)
	if err != nil || found != nil && !isList {
		return nil, -1, errors.New("truce: status.conditions is not a list")
	}
	return slices.Clone(conditions), slices.IndexFunc(conditions, func(item any) bool {
		condition, _ := item.(object.Map)
		return condition["type"] == conditionType
	}), nil
}
