package transport

import (
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// explain adds the other writer and the fields to a 409 of the server's.
func (w *write) explain(outcome resolve.Outcome) {
	status, isStatus := w.first.Status()
	if !isStatus {
		return
	}
	c := &w.conflict
	w.req.Conflict, c.Judged = c, outcome.Judged
	switch {
	case outcome.Merged != nil:
		passed := merge.Refuse("", nil, outcome.Merged.Unseen.Changes)
		c.Outcome, c.Others, c.Detail = Merged, passed.Managers, "merged"+passed.Sides()
		if outcome.Err != nil {
			c.Outcome, c.Detail = OtherConflict, "merged, but the merged write failed"+passed.Sides()
		}
	case outcome.Refusal != nil:
		w.refuse(outcome.Refusal)
		status.Message += ": " + c.Detail
		wire.SetStatus(w.resp, status, w.first.Protobuf)
	default:
		c.Outcome, c.Detail, c.Seen = OtherConflict, "the conflict is not about the object's version", ""
	}
}

func (w *write) refuse(refusal *merge.Refusal) {
	c := &w.conflict
	w.req.Conflict, c.Outcome, c.Rule, c.Others, c.Detail = c, Refused, refusal.Rule, refusal.Managers, refusal.String()
}
