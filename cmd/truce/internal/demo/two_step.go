package demo

import (
	"context"
	"fmt"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var twoStep = Scenario{
	Name:       "two-step",
	Summary:    "A reconciler updates status, reads the object again, and updates it again.",
	reconciles: 1,
	setUp: func(s *stage) (verdict, error) {
		return func(history []*Widget) string {
			if phase := latest(history).Status.Phase; phase != "Ready" {
				return fmt.Sprintf("the phase is %q", phase)
			}
			return ""
		}, s.control("provisioner", &Widget{}, provisioner{s.client}.Reconcile)
	},
}

type provisioner struct{ client.Client }

func (r provisioner) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, err
	}
	if widget.Status.Phase == "" {
		widget.Status.Phase = "Provisioning"
		if err := r.Status().Update(ctx, &widget); err != nil {
			return ctrl.Result{}, err
		}
		// Reading again is meant to avoid a conflict. But the
		// cache has not seen the write, so this is what causes one.
		if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
			return ctrl.Result{}, err
		}
	}
	widget.Status.Phase = "Ready"
	return ctrl.Result{}, r.Status().Update(ctx, &widget)
}
