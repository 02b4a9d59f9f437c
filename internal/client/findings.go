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
		switch refusal.Rule {
		case merge.ObserveOnly:
			w.at.report(ctx, report.Mergeable, refusal)
		case merge.StaleData:
			w.at.report(ctx, report.PreventedStaleData, refusal)
		default:
			w.at.report(ctx, report.Refusal, refusal)
		}
	}
	if w.stored == nil {
		return
	}
	if outcome.Merged != nil {
		w.at.report(ctx, report.Merge, merge.Refuse("", nil, outcome.Merged.Unseen.Changes))
	}
	w.at.report(ctx, report.PreventedLoss, outcome.Prevented)
	w.at.report(ctx, report.LostUpdate, outcome.Lost)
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
