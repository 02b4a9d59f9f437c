package redact

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/truce-k8s/truce/internal/safe"
)

func redacted(t *testing.T, text string, isSecret bool) map[string]any {
	t.Helper()
	var obj map[string]any
	if err := json.Unmarshal([]byte(text), &obj); err != nil {
		t.Fatal(err)
	}
	Object(obj, isSecret)
	return obj
}

func TestRedactHidesValuesAndKeepsKeys(t *testing.T) {
	for text, isSecret := range map[string]bool{
		`{"kind":"Secret","data":{"kept":"hunter2"},"stringData":{"b":"hunter2"}}`:                                  false,
		`{"kind":"Secret","metadata":{"annotations":{"kept":"hunter2"}}}`:                                           false,
		`{"status":{"manifest":"kind: Secret\nstringData:\n  a: hunter2\n","notes":"kept hunter2"}}`:                false,
		`{"data":{"kept":"hunter2"},"stringData":"hunter2"}`:                                                        true,
		`{"kind":"Bundle","spec":{"kept":[{"kind":"Secret","data":{"a":"hunter2"}}]}}`:                              false,
		`{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2","note":"kept"}}}`: false,
	} {
		obj := redacted(t, text, isSecret)
		data, _ := safe.JSON(obj, "", "")
		if shown := fmt.Sprintf("%s %#v", data, obj); strings.Contains(shown, "hunter2") || strings.Contains(shown, "digest") || !strings.Contains(shown, "kept") {
			t.Errorf("%s is shown as %s", text, shown)
		}
	}
}

func TestHiddenValuesStillCompare(t *testing.T) {
	secret := func(value string) map[string]any { return redacted(t, `{"data":{"a":"`+value+`"}}`, true) }
	if !reflect.DeepEqual(secret("x"), secret("x")) || reflect.DeepEqual(secret("x"), secret("y")) {
		t.Error("equality of hidden values does not follow that of the values")
	}
	embedded := func(value string) map[string]any {
		return redacted(t, `{"a":"{kind: Secret, data: {a: `+value+`}}"}`, false)
	}
	if !reflect.DeepEqual(embedded("x"), embedded("x")) || reflect.DeepEqual(embedded("x"), embedded("y")) {
		t.Error("equality of texts with a hidden part does not follow that of the texts")
	}
}
