package demo

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	apply      applyFunc
}

type applyFunc func(context.Context, client.Client, client.Object, ...client.ApplyOption) error

const truceName, mergingName = "truce", "truce+MergeFor"

var contenders = []contender{
	{name: "stock", newManager: ctrl.NewManager, wrap: unwrapped, apply: applyAsEncoded},
	{
		name: "read-your-writes",
		newManager: func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
			opts.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
			return ctrl.NewManager(cfg, opts)
		},
		wrap:  unwrapped,
		apply: applyAsEncoded,
	},
	{
		name:       truceName,
		newManager: func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) { return truce.NewManager(cfg, opts) },
		wrap:       truce.Reconciler[reconcile.Request],
		apply:      truce.Apply,
	},
}

// merging plays the scenarios that show what merging saves.
var merging = contender{
	name: mergingName,
	newManager: func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		return truce.NewManager(cfg, opts, truce.MergeFor(&Widget{}))
	},
	wrap:  truce.Reconciler[reconcile.Request],
	apply: truce.Apply,
}

func unwrapped(r reconcile.Reconciler) reconcile.Reconciler { return r }

// applyAsEncoded sends what Patch with client.Apply does: the object's JSON.
func applyAsEncoded(ctx context.Context, c client.Client, obj client.Object, opts ...client.ApplyOption) error {
	data, err := json.Marshal(obj)
	if err != nil {
		return err
	}
	body := &unstructured.Unstructured{}
	if err := body.UnmarshalJSON(data); err != nil {
		return err
	}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(body), opts...)
}
