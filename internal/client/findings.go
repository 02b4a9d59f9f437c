package client

import (
	"context"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
)

// report tells what a write came to. It must run on the caller's goroutine.
func (w *write) report(ctx context.Context, outcome resolve.Outcome) {
	if refusal := outcome.Refusal; refusal != nil {
		switch {
		case refusal.Rule == merge.ObserveOnly:
			w.at.report(ctx, report.Mergeable, refusal)
		case refusal.Rule == merge.StaleData:
			w.at.report(ctx, report.PreventedStaleData, refusal)
		case outcome.Imposed && w.data != nil:
			w.at.report(ctx, report.RefusedPatch, refusal)
		case outcome.Imposed:
			w.at.report(ctx, report.SparedReplacement, refusal)
		case w.isUpdate() && !w.strict && !w.at.client.settings.Policy(w.at.Kind).Strict:
			// Any other lock was set on purpose, and its conflict is no news.
			w.at.report(ctx, report.Refusal, refusal)
		}
	}
	if !w.stored {
		return
	}
	if outcome.Merged != nil {
		w.at.report(ctx, report.Merge, merge.Refuse("", nil, outcome.Merged.Unseen.Changes))
	}
	w.at.report(ctx, report.PreventedLoss, outcome.Prevented)
	if lost := outcome.Lost; lost != nil && len(lost.Theirs) == 0 {
		w.at.report(ctx, report.UnguardedPatch, lost)
	} else {
		w.at.report(ctx, report.LostUpdate, lost)
	}
	w.at.report(ctx, report.PossibleLoss, outcome.Suspected)
}

// report does nothing if about is nil.
func (at Address) report(ctx context.Context, sort report.Sort, about *merge.Refusal) {
	if about == nil {
		return
	}
	finding := report.Finding{Sort: sort, Kind: at.kindName(), Object: at.Key, Fields: about.Theirs, Writers: about.Managers}
	if len(finding.Fields) == 0 {
		finding.Fields = about.Ours
	}
	if sort != report.PossibleLoss {
		finding.Rule = string(about.Rule)
	}
	at.client.reports.Add(ctx, finding)
}
