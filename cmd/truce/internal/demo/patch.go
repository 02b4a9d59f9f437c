package demo

import (
	"context"
	"slices"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	cleanupFinalizer = "demo.truce.example/cleanup"
	backupFinalizer  = "demo.truce.example/backup"
)

var patch = Scenario{
	Name:       "patch",
	Summary:    "A reconciler adds its finalizer with a merge patch, just after another controller did.",
	reconciles: 1,
	setUp: func(s *stage) (verdict, error) {
		var once sync.Once
		r := finalizerPatcher{Client: s.client, prepare: func(ctx context.Context) {
			once.Do(func() { s.edit(ctx, `{"metadata": {"finalizers": ["`+backupFinalizer+`"]}}`) })
		}}
		return func(history []*Widget) string {
			switch finalizers := latest(history).Finalizers; {
			case !slices.Contains(finalizers, backupFinalizer):
				return "the other finalizer is lost"
			case !slices.Contains(finalizers, cleanupFinalizer):
				return "the finalizer is not stored"
			}
			return ""
		}, s.control("finalizer", &Widget{}, r.Reconcile)
	},
}

type finalizerPatcher struct {
	client.Client
	prepare func(context.Context)
}

func (r finalizerPatcher) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, req.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, err
	}
	r.prepare(ctx)
	read := widget.clone()
	if !controllerutil.AddFinalizer(&widget, cleanupFinalizer) {
		return ctrl.Result{}, nil
	}
	// A patch is meant to avoid a conflict, and does. But it replaces the whole list.
	return ctrl.Result{}, r.Patch(ctx, &widget, client.MergeFrom(read))
}
