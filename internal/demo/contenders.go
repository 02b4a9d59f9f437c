package demo

import (
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

// A contender is all that differs between two runs of a scenario.
type contender struct {
	name       string
	newManager func(*rest.Config, ctrl.Options) (ctrl.Manager, error)
	wrap       func(reconcile.Reconciler) reconcile.Reconciler
}

const truceName = "truce"

var contenders = []contender{
	{name: "stock", newManager: ctrl.NewManager, wrap: unwrapped},
	{
		name: "read-your-writes",
		newManager: func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
			opts.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
			return ctrl.NewManager(cfg, opts)
		},
		wrap: unwrapped,
	},
	{
		name:       truceName,
		newManager: func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) { return truce.NewManager(cfg, opts) },
		wrap:       func(r reconcile.Reconciler) reconcile.Reconciler { return truce.Reconciler(r) },
	},
}

func unwrapped(r reconcile.Reconciler) reconcile.Reconciler { return r }
