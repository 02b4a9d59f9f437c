package demo

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/controlplane"
)

// blindClient is the retry that people write by hand: take the newest version and overwrite.
type blindClient struct{ client.Client }

func (c blindClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	if err := c.refresh(ctx, obj); err != nil {
		return err
	}
	return c.Client.Update(ctx, obj, opts...)
}

func (c blindClient) Status() client.SubResourceWriter { return blindStatus{c.Client.Status(), c} }

func (c blindClient) refresh(ctx context.Context, obj client.Object) error {
	live := unstructuredWidget()
	err := c.Get(ctx, client.ObjectKeyFromObject(obj), live)
	obj.SetResourceVersion(live.GetResourceVersion())
	return err
}

type blindStatus struct {
	client.SubResourceWriter
	client blindClient
}

func (s blindStatus) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	if err := s.client.refresh(ctx, obj); err != nil {
		return err
	}
	return s.SubResourceWriter.Update(ctx, obj, opts...)
}

func newBlindManager(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
	opts.NewClient = func(cfg *rest.Config, opts client.Options) (client.Client, error) {
		c, err := client.New(cfg, opts)
		return blindClient{c}, err
	}
	return ctrl.NewManager(cfg, opts)
}

func forceApply(ctx context.Context, c client.Client, obj client.Object, opts ...client.ApplyOption) error {
	return applyAsEncoded(ctx, c, obj, append(opts, client.ForceOwnership)...)
}

// rewrite returns a wrapper that answers every failed reconcile with result.
func rewrite(result ctrl.Result) func(reconcile.Reconciler) reconcile.Reconciler {
	return func(r reconcile.Reconciler) reconcile.Reconciler {
		return reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if _, err := r.Reconcile(ctx, req); err != nil {
				return result, nil //nolint:nilerr // The mistake under test.
			}
			return ctrl.Result{}, nil
		})
	}
}

// The demo proves something only if the tempting wrong fixes fail it. The right
// picture is checked by the command's script test.
func TestWrongFixesFailTheDemo(t *testing.T) {
	log.SetLogger(logr.Discard())
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Progress: os.Stderr})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := plane.Stop(); err != nil {
			t.Error(err)
		}
	})

	for name, test := range map[string]struct {
		impostor contender
		want     []string
	}{
		"a blind retry": {contender{truceName, newBlindManager, unwrapped, forceApply}, []string{
			"siblings went wrong on Truce: condition Accepted is lost",
			"long-task went wrong on Truce: the label is lost",
			"overtaken went wrong on Truce: an outdated result was stored",
			"apply went wrong on Truce: the other controller's status is lost",
			"patch went wrong on Truce: the other finalizer is lost",
			"handover went wrong on Truce: 2 children",
		}},
		"a swallowed conflict": {contender{truceName, ctrl.NewManager, rewrite(ctrl.Result{}), applyAsEncoded}, []string{
			"two-step went wrong on Truce: a failed reconcile was not retried",
			"siblings went wrong on Truce: a failed reconcile was not retried",
			"long-task went wrong on Truce: a failed reconcile was not retried",
			"overtaken went wrong on Truce: a failed reconcile was not retried",
			"apply went wrong on Truce: a failed reconcile was not retried",
			"patch went wrong on Truce: the other finalizer is lost",
			"handover went wrong on Truce: 2 children",
		}},
		"a quiet requeue alone": {contender{truceName, ctrl.NewManager, rewrite(ctrl.Result{RequeueAfter: 1}), applyAsEncoded}, []string{
			"two-step went wrong on Truce: it took 2 reconciles where 1 would do",
			"apply went wrong on Truce: not stored in 3 tries",
			"patch went wrong on Truce: the other finalizer is lost",
			"handover went wrong on Truce: 2 children",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := run(t.Context(), plane.Config(), Scenarios(), []contender{test.impostor})
			if err != nil {
				t.Fatal(err)
			}
			if err = report.Err(); err == nil {
				t.Fatal("it passed")
			}
			if diff := cmp.Diff(test.want, strings.Split(err.Error(), "\n")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
