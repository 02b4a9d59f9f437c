package demo

import (
	"context"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var overtaken = Scenario{
	Name:    "overtaken",
	Summary: "A user edits the spec during a run, so that its result must not be stored.",
	// The three are the overtaken run, its retry, and the run that the edit's event causes.
	reconciles: 3,
	setUp: func(s *stage) (verdict, error) {
		var once sync.Once
		r := runner{Client: s.client, run: func(ctx context.Context) {
			once.Do(func() { s.edit(ctx, `{"spec": {"version": "2"}}`) })
		}}
		return func(history []*Widget) string {
			for _, widget := range history {
				if widget.Status.Phase == "Done" && widget.Status.ObservedGeneration != widget.Generation {
					return "an outdated result was stored"
				}
			}
			switch widget := latest(history); {
			case widget.Spec.Version != "2":
				return "the edit is lost"
			case widget.Status.Phase != "Done":
				return "the new spec was not run"
			}
			return ""
		}, s.control("runner", &Widget{}, r.Reconcile)
	},
}

// A runner works like an Ansible-based operator.
type runner struct {
	client.Client
	run func(context.Context)
}

func (r runner) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, err
	}
	if widget.Status.ObservedGeneration == widget.Generation {
		return ctrl.Result{}, nil
	}
	widget.Status.Phase = "Running"
	if err := r.Status().Update(ctx, &widget); err != nil {
		return ctrl.Result{}, err
	}
	r.run(ctx)
	widget.Status.Phase, widget.Status.ObservedGeneration = "Done", widget.Generation
	return ctrl.Result{}, r.Status().Update(ctx, &widget)
}
