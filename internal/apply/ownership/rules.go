package ownership

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/apply/intent"
)

// Rules are what a caller has said about fields that others own.
type Rules struct {
	Take, Leave       []intent.Pattern
	TakeFrom, LeaveTo []string
	// Inherit names managers whose fields, where owned by Update, are ours.
	Inherit []string
	// TakeRest takes every field that no rule leaves.
	TakeRest bool
}

// A Verdict sorts conflicts by what is to be done. Open ones have no rule.
type Verdict struct{ Taken, Left, Open []Conflict }

// Decide judges the conflicts that body met. Leaving wins over taking, and a
// field with several owners is taken only if it may be taken from each. A zero that is
// sent only because the server requires it is always left. supplied tells those: see [intent.Intent.Supplies].
func (r Rules) Decide(conflicts []Conflict, body map[string]any, supplied func(path string) bool) Verdict {
	var v Verdict
	for _, c := range conflicts {
		field, found := Find(body, c.Field)
		leave := slices.ContainsFunc(r.Leave, field.Under) || slices.ContainsFunc(conflicts, func(other Conflict) bool {
			return other.Field == c.Field && slices.Contains(r.LeaveTo, other.Manager)
		})
		take := r.TakeRest || slices.ContainsFunc(r.Take, field.Under) || slices.Contains(r.TakeFrom, c.Manager) ||
			c.Operation == metav1.ManagedFieldsOperationUpdate && slices.Contains(r.Inherit, c.Manager)
		switch {
		case found && (leave || supplied(field.position())):
			v.Left = append(v.Left, c)
		// A field that is not found, as when its owner uses another API version,
		// may be one that is to be left.
		case take && !leave && (found || len(r.Leave) == 0) && !slices.ContainsFunc(r.Leave, field.contains):
			v.Taken = append(v.Taken, c)
		default:
			v.Open = append(v.Open, c)
		}
	}
	return v
}
