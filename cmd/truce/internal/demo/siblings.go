package demo

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/fault"
)

var siblings = Scenario{
	Name:    "siblings",
	Summary: "Two controllers in one process each set a condition on the same object.",
	// The second loses the race, and runs again.
	reconciles: 3,
	setUp: func(s *stage) (verdict, error) {
		// Both read; then the first writes; then the second.
		second := fault.NewGate()
		accepted := conditionSetter{Client: s.client, condition: "Accepted", evaluate: func(ctx context.Context) {
			select {
			case <-second.Reached():
			case <-ctx.Done():
			}
		}}
		configured := conditionSetter{Client: s.client, condition: "Configured", evaluate: second.Pass}

		// The second controller is for another kind, whose object names the Widget.
		s.others = append(s.others, &corev1.ConfigMap{ObjectMeta: s.objectMeta()})
		err := errors.Join(
			s.control("widget", &Widget{}, func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				defer second.Open()
				return accepted.Reconcile(ctx, req)
			}),
			s.control("config", &corev1.ConfigMap{}, configured.Reconcile),
		)
		return func(history []*Widget) string {
			for _, condition := range []string{accepted.condition, configured.condition} {
				if !meta.IsStatusConditionTrue(latest(history).Status.Conditions, condition) {
					return "condition " + condition + " is lost"
				}
			}
			return ""
		}, err
	},
}

type conditionSetter struct {
	client.Client
	condition string
	evaluate  func(context.Context)
}

func (r conditionSetter) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, err
	}
	r.evaluate(ctx)
	meta.SetStatusCondition(&widget.Status.Conditions, metav1.Condition{Type: r.condition, Status: metav1.ConditionTrue, Reason: "Valid"})
	return ctrl.Result{}, r.Status().Update(ctx, &widget)
}
