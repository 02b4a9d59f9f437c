package truce_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/truce-k8s/truce"
)

// admit has handler admit the widgets of the namespace. It returns once inForce holds for a dry run of probe.
func (o *operator) admit(handler http.Handler, probe *widget, inForce func(*widget, error) error) {
	server := httptest.NewTLSServer(handler)
	o.t.Cleanup(server.Close)
	hook := &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: o.Namespace},
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "size.test.truce.example", SideEffects: ptr.To(admissionregistrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig:      admissionregistrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: o.Namespace}},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.OperationAll},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{widgetKind.Group}, APIVersions: []string{"v1"}, Resources: []string{"widgets"}},
			}},
		}},
	}
	o.Create(hook)
	o.t.Cleanup(func() { must(o.t, o.Client.Delete(context.WithoutCancel(o.t.Context()), hook)) })
	o.Eventually(func() error {
		w := probe.DeepCopy()
		return inForce(w, o.Client.Create(o.t.Context(), w, client.DryRunAll))
	})
}

// denyNumbers has a webhook deny each widget whose color is a number, with that status code.
func (o *operator) denyNumbers() {
	probe := o.widget("probe")
	probe.Spec.Color = "403"
	o.admit(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var w widget
		_ = json.Unmarshal(req.Object.Raw, &w)
		if code, err := strconv.Atoi(w.Spec.Color); err == nil {
			return admission.Errored(int32(code), errors.New(modified))
		}
		return admission.Allowed("")
	})}, probe, func(_ *widget, err error) error { return is(apierrors.IsForbidden(err), true) })
}

func TestOneCallersRejectionFailsNoOther(t *testing.T) {
	t.Parallel()
	for name, rejected := range map[string]func(*widget){
		"a webhook's 404": color("404"), "a webhook's 409": color("409"), "a webhook's 429": color("429"), "a webhook's 500": color("500"),
		"an oversize change": func(w *widget) { w.Spec.Payload = strings.Repeat("x", 1700<<10) },
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget(finalizers("example.com/a"))
			o.denyNumbers()
			grow := o.call(always(func(w *widget) { w.Spec.Size++ }))
			errs := o.batched(func() {}, grow, o.call(always(rejected)), func(ctx context.Context) error {
				return truce.RemoveFinalizer(ctx, o.c, o.widget("w"), "example.com/a")
			}, grow)
			must(t, errors.Join(errs[0], errs[2], errs[3]))
			if errs[1] == nil || errors.Is(errs[1], truce.ErrUnknownOutcome) {
				t.Errorf("its author got %v, want the rejection", errs[1])
			}
			stored := o.stored("w")
			equal(t, "the widget", fmt.Sprint(stored.Spec, stored.Finalizers), "{red 2 0 } []")
		})
	}
}

func TestAWebhooks404IsNoMissingObject(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget(color("404"), finalizers("example.com/a"))
	o.denyNumbers()
	_, err := truce.CreateOrMutate(t.Context(), o.c, w, always(func(w *widget) { w.Spec.Size++ }))
	for _, err := range []error{err, truce.RemoveFinalizer(t.Context(), o.c, w, "example.com/a")} {
		equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "denied the request"), true)
	}
	o.wantRequests(writes, 2)
}

func TestCreateOrMutateTakesAGoInt(t *testing.T) {
	t.Parallel()
	o, w := start(t), untypedWidget()
	w.SetNamespace(o.Namespace)
	w.SetName("w")
	w.Object["spec"] = map[string]any{"size": 1}
	_, err := truce.CreateOrMutate(t.Context(), o.c, w, func(*untyped) error { return nil })
	must(t, err)
	equal(t, "the size", o.stored("w").Spec.Size, 1)
}

func TestABatchKeepsEachCallsStringData(t *testing.T) {
	t.Parallel()
	o := start(t)
	secret := &corev1.Secret{ObjectMeta: o.meta("s")}
	must(t, o.c.Create(t.Context(), secret))
	gate := o.PauseResponse(writes)
	var calls sync.WaitGroup
	for i := range 4 {
		ctx := &queued{Context: t.Context(), waiting: make(chan struct{})}
		calls.Go(func() {
			if err := truce.Mutate(ctx, o.c, secret.DeepCopy(), func(s *corev1.Secret) error {
				s.StringData = map[string]string{"log": string(s.Data["log"]) + fmt.Sprint(i)}
				return nil
			}); err != nil {
				t.Error(err)
			}
		})
		if <-ctx.waiting; i == 0 {
			gate.Wait()
		}
	}
	gate.Open()
	calls.Wait()
	must(t, o.Client.Get(t.Context(), o.key("s"), secret))
	equal(t, "the data", string(secret.Data["log"]), "0123")
}

func TestWhatAReconcileComesTo(t *testing.T) {
	t.Parallel()
	conflict := func(ctx context.Context, o *operator, w *widget) error {
		o.rival(w, color("blue"))
		increment(w)
		return o.c.Status().Update(ctx, w)
	}
	finalize := func(ctx context.Context, o *operator, w *widget) {
		must(o.t, o.c.Delete(ctx, w))
		w = o.read(ctx)
		w.Finalizers = nil
		must(o.t, o.c.Update(ctx, w))
	}
	tests := map[string]struct {
		body func(ctx context.Context, o *operator, w *widget) error
		want string
	}{
		"a webhook's 409": {func(ctx context.Context, o *operator, w *widget) error {
			o.denyNumbers()
			color("409")(w)
			return o.c.Update(ctx, w)
		}, "error"},
		"a failed call, printed before a conflict": {func(ctx context.Context, o *operator, w *widget) error {
			return errors.New(o.c.Create(ctx, o.widget("w")).Error() + ": " + conflict(ctx, o, w).Error())
		}, "error"},
		"a UID precondition that is ignored": {func(ctx context.Context, o *operator, w *widget) error {
			equal(o.t, "it is a conflict", apierrors.IsConflict(o.c.Delete(ctx, w, client.Preconditions{UID: ptr.To(types.UID("other"))})), true)
			return nil
		}, "done"},
		"the same in Apply": {func(ctx context.Context, o *operator, _ *widget) error {
			gone := o.widget("gone")
			gone.UID = "old"
			equal(o.t, "it is a conflict", apierrors.IsConflict(truce.Apply(ctx, o.c, gone, client.FieldOwner("applier"))), true)
			return nil
		}, "done"},
		"an error that is printed after a conflict": {func(ctx context.Context, o *operator, w *widget) error {
			return fmt.Errorf("%w: %s", conflict(ctx, o, w), errOther.Error())
		}, "error"},
		"that name in another namespace": {func(ctx context.Context, o *operator, w *widget) error {
			finalize(ctx, o, w)
			w.Namespace = "default"
			return o.c.Delete(ctx, w)
		}, "error"},
		"a conflict that Mutate made good": {func(ctx context.Context, o *operator, w *widget) error {
			_ = conflict(ctx, o, w)
			return truce.Mutate(ctx, o.c, w, always(increment))
		}, "done"},
		"a conflict, and Mutate of the other part": {func(ctx context.Context, o *operator, w *widget) error {
			_ = conflict(ctx, o, w)
			return truce.Mutate(ctx, o.c, w, always(label("a", "b")))
		}, "requeue"},
		"a status write after the last finalizer": {func(ctx context.Context, o *operator, w *widget) error {
			finalize(ctx, o, w)
			return fmt.Errorf("writing status: %w", o.c.Status().Update(ctx, w))
		}, "done"},
		"a read after the last finalizer": {func(ctx context.Context, o *operator, w *widget) error {
			finalize(ctx, o, w)
			return o.c.Get(ctx, o.key("w"), w)
		}, "done"},
		"another object that is not found": {func(ctx context.Context, o *operator, w *widget) error {
			finalize(ctx, o, w)
			return o.c.Get(ctx, o.key("other"), w)
		}, "error"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget(finalizers("example.com/a"))
			result, err := reconcileOnce(t.Context(), func(ctx context.Context) error { return tt.body(ctx, o, o.read(ctx)) })
			if got := map[[2]bool]string{{}: "done", {true, false}: "requeue", {false, true}: "error"}[[2]bool{result.RequeueAfter > 0, err != nil}]; got != tt.want {
				t.Errorf("got %+v and %v, want %s", result, err, tt.want)
			}
		})
	}
}
