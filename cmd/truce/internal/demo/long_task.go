package demo

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const uninstallFinalizer = "demo.truce.example/uninstall"

var longTask = Scenario{
	Name:    "long-task",
	Summary: "Someone labels an object during a slow install; then a finalizer and status are due.",
	// The conflict costs a rerun, and so a second install, unless Widgets are merged.
	reconciles: 2, mergedReconciles: 1,
	setUp: func(s *stage) (verdict, error) {
		var installs atomic.Int32
		r := installer{Client: s.client, install: func(ctx context.Context) {
			if installs.Add(1) == 1 {
				s.edit(ctx, `{"metadata": {"labels": {"team": "payments"}}}`)
			}
		}}
		return func(history []*Widget) string {
			switch widget := latest(history); {
			case widget.Labels["team"] == "":
				return "the label is lost"
			case !controllerutil.ContainsFinalizer(widget, uninstallFinalizer):
				return "the finalizer is lost"
			case widget.Status.Phase != "Deployed":
				return "the status is lost"
			case installs.Load() != 1:
				s.result.Note = fmt.Sprintf("installed %d times", installs.Load())
			}
			return ""
		}, s.control("installer", unstructuredWidget(), r.Reconcile)
	},
}

// An installer works like a Helm-based operator, which has no Go type for its resource.
type installer struct {
	client.Client
	install func(context.Context)
}

func (r installer) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	widget := unstructuredWidget()
	if err := r.Get(ctx, req.NamespacedName, widget); err != nil {
		return ctrl.Result{}, err
	}
	if phase, _, _ := unstructured.NestedString(widget.Object, "status", "phase"); phase == "Deployed" {
		return ctrl.Result{}, nil
	}
	r.install(ctx)

	controllerutil.AddFinalizer(widget, uninstallFinalizer)
	if err := r.Update(ctx, widget); err != nil {
		return ctrl.Result{}, err
	}
	if err := unstructured.SetNestedField(widget.Object, "Deployed", "status", "phase"); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.Status().Update(ctx, widget)
}

func unstructuredWidget() *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(widgetKind)
	return widget
}
