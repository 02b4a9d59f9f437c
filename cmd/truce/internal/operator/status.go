package operator

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// maxMessage is what the schema of a standard condition allows.
	maxMessage = 32768
	// maxEvent is what events.k8s.io allows.
	maxEvent = 1024
)

// Status is a resource's status, being edited.
type Status struct {
	// Fields is the stored status, with what other writers have put there.
	Fields map[string]any
	// Generation is the one that the handler was given, which may no longer be the newest.
	Generation int64
}

// StatusOf returns cr's status, for reading. Its Fields are nil if there is none.
func StatusOf(cr *unstructured.Unstructured) Status {
	fields, _ := cr.Object["status"].(map[string]any)
	return Status{Fields: fields}
}

// A Condition is an item of status.conditions.
type Condition struct {
	Type            string
	Status          metav1.ConditionStatus
	Reason, Message string
	// Extra holds further fields, as JSON values.
	Extra map[string]any
}

// Observe sets observedGeneration.
func (s Status) Observe() {
	if s.Generation > 0 {
		s.Fields["observedGeneration"] = s.Generation
	}
}

// SetCondition replaces the condition of c's type by a verdict on s.Generation.
// Its lastTransitionTime moves only when its status does.
func (s Status) SetCondition(c Condition) {
	wanted := map[string]any{"type": c.Type, "status": string(c.Status), "lastTransitionTime": time.Now().UTC().Format(time.RFC3339)}
	maps.Copy(wanted, c.Extra)
	if c.Reason != "" {
		wanted["reason"] = c.Reason
	}
	if c.Message != "" {
		wanted["message"] = printable(c.Message)
	}
	if s.Generation > 0 {
		wanted["observedGeneration"] = s.Generation
	}
	conditions, at := s.find(c.Type)
	if at < 0 {
		s.Fields["conditions"] = append(conditions, wanted)
		return
	}
	if stored, _ := conditions[at].(map[string]any); stored["status"] == wanted["status"] && stored["lastTransitionTime"] != nil {
		wanted["lastTransitionTime"] = stored["lastTransitionTime"]
	}
	conditions[at] = wanted
}

// Condition returns the stored condition of a type, or nil.
func (s Status) Condition(conditionType string) map[string]any {
	conditions, at := s.find(conditionType)
	if at < 0 {
		return nil
	}
	condition, _ := conditions[at].(map[string]any)
	return condition
}

// RemoveCondition removes the condition of a type, if there is one.
func (s Status) RemoveCondition(conditionType string) {
	if conditions, at := s.find(conditionType); at >= 0 {
		s.Fields["conditions"] = slices.Delete(conditions, at, at+1)
	}
}

func (s Status) find(conditionType string) (conditions []any, at int) {
	conditions, _ = s.Fields["conditions"].([]any)
	return conditions, slices.IndexFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return condition["type"] == conditionType
	})
}

// printable keeps a message's lines, and escapes what a terminal would obey.
func printable(message string) string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(message), "\n")
	for i, line := range lines {
		lines[i] = safe.Text(line)
	}
	return shorten(strings.Join(lines, "\n"), maxMessage)
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
}

// Warn records a Warning Event about cr. The message must hold no secret.
func (c *Controller) Warn(cr *unstructured.Unstructured, reason, message string) {
	c.events.Event(cr, corev1.EventTypeWarning, reason, shorten(safe.Text(message), maxEvent))
}

// Inform is [Controller.Warn] for a Normal Event.
func (c *Controller) Inform(cr *unstructured.Unstructured, reason, message string) {
	c.events.Event(cr, corev1.EventTypeNormal, reason, shorten(safe.Text(message), maxEvent))
}

// statusWrite is a status that was sent, and what the server made of it. They
// differ under a schema that prunes fields, and sending it again would be futile.
type statusWrite struct{ sent, stored [sha256.Size]byte }

// WriteStatus stores what edit makes of cr's newest status, and sends nothing if
// that is no change. It meets no conflict: edit runs again instead. cr is left
// as it is. A resource that is gone is no error.
func (c *Controller) WriteStatus(ctx context.Context, cr *unstructured.Unstructured, edit func(Status)) error {
	if c.policy.NoStatus {
		return nil
	}
	return c.ForceStatus(ctx, cr, edit)
}

// ForceStatus is [Controller.WriteStatus] in spite of Policy.NoStatus, if the
// kind has a status subresource.
func (c *Controller) ForceStatus(ctx context.Context, cr *unstructured.Unstructured, edit func(Status)) error {
	if !c.hasStatus {
		return nil
	}
	key := client.ObjectKeyFromObject(cr)
	c.mu.Lock()
	last := c.written[key]
	c.mu.Unlock()

	var this statusWrite
	latest := NewObject(c.Kind)
	latest.SetNamespace(key.Namespace)
	latest.SetName(key.Name)
	latest.SetUID(cr.GetUID())
	err := truce.Mutate(ctx, c.Manager.GetClient(), latest, func(current *unstructured.Unstructured) error {
		status := Status{Fields: map[string]any{}, Generation: cr.GetGeneration()}
		if stored := StatusOf(current).Fields; stored != nil {
			status.Fields = runtime.DeepCopyJSON(stored)
		}
		if !paused(cr) {
			status.RemoveCondition(pausedCondition)
		}
		edit(status)
		if this = (statusWrite{sent: digest(status.Fields), stored: digest(StatusOf(current).Fields)}); this != last {
			current.Object["status"] = status.Fields
		}
		return nil
	}, truce.TrustCache)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing status: %w", err)
	}
	this.stored = digest(StatusOf(latest).Fields)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written[key] = this
	return nil
}

func digest(fields map[string]any) [sha256.Size]byte {
	data, _ := json.Marshal(fields) // They are JSON values.
	return sha256.Sum256(data)
}
