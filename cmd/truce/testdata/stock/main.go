// Command stock is an operator on controller-runtime alone. It reconciles one
// Widget once, in the manner that its argument names, and exits with the result.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func main() {
	ctrl.SetLogger(logr.Discard())
	scenario, namespace := os.Args[1], os.Args[2]
	load := ctrl.GetConfig
	if len(os.Args) > 3 {
		load = rest.InClusterConfig
	}
	cfg, err := load()
	check(err)
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Client:  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	check(err)
	c := mgr.GetClient()
	check(ctrl.NewControllerManagedBy(mgr).For(widget()).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		w := widget()
		check(c.Get(ctx, req.NamespacedName, w))
		switch scenario {
		case "two-step":
			w.Object["status"] = map[string]any{"phase": "Provisioning"}
			check(c.Status().Update(ctx, w))
			check(c.Get(ctx, req.NamespacedName, w))
		case "long-task":
			fmt.Println("installing")
			_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
			controllerutil.AddFinalizer(w, "test.example/uninstall")
			check(c.Update(ctx, w))
		}
		w.Object["status"] = map[string]any{"phase": "Ready"}
		check(c.Status().Update(ctx, w))
		os.Exit(0)
		return ctrl.Result{}, nil
	})))
	check(mgr.Start(ctrl.SetupSignalHandler()))
}

func widget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "test.example/v1", "kind": "Widget"}}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "stock:", err)
		os.Exit(3)
	}
}
