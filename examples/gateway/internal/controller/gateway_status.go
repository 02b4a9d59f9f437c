package controller

import (
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// report stores what came of provisioning, and returns what a retry may mend.
//
// The running Contour writes this status too, and does not put back what is
// taken from it. Listeners, addresses and Programmed=True are its alone.
func (r *GatewayReconciler) report(ctx context.Context, gateway *gatewayv1.Gateway, outcome error) error {
	contours, envoys, err := availablePods(ctx, r, gateway)
	if err != nil {
		return errors.Join(outcome, err)
	}

	accepted := condition(gatewayv1.GatewayConditionAccepted, true, gatewayv1.GatewayReasonAccepted, "The Gateway gets a Contour and an Envoy")
	if _, problems := listenerPorts(gateway.Spec.Listeners); len(problems) > 0 {
		accepted = condition(accepted.Type, true, gatewayv1.GatewayReasonListenersNotValid, strings.Join(problems, "; "))
	}
	programmed := condition(gatewayv1.GatewayConditionProgrammed, false, gatewayv1.GatewayReasonPending, "Waiting for Contour to configure Envoy")
	switch rejection, rejected := errors.AsType[*rejectionError](outcome); {
	case rejected:
		accepted = condition(accepted.Type, false, rejection.reason, rejection.message)
		programmed = condition(programmed.Type, false, gatewayv1.GatewayReasonInvalid, "The Gateway is not accepted")
		outcome = nil
	case errors.Is(outcome, errNameTaken) || apierrors.IsInvalid(outcome) || apierrors.IsForbidden(outcome) || apierrors.IsNotFound(outcome):
		programmed = condition(programmed.Type, false, gatewayv1.GatewayReasonNoResources, outcome.Error())
	case outcome != nil:
		return outcome // A conflict or a failed request says nothing about the Gateway.
	case contours == 0 || envoys == 0:
		programmed.Message = "Waiting for a Contour pod and an Envoy pod to be available"
	}

	var verdicts []metav1.Condition
	if stored := meta.FindStatusCondition(gateway.Status.Conditions, accepted.Type); stored == nil || stored.ObservedGeneration != gateway.Generation ||
		stored.Status != metav1.ConditionTrue || accepted.Status != metav1.ConditionTrue {
		verdicts = append(verdicts, accepted)
	}
	if stored := meta.FindStatusCondition(gateway.Status.Conditions, programmed.Type); stored == nil || isOurReason(stored.Reason) ||
		stored.ObservedGeneration < gateway.Generation && contours == 0 {
		verdicts = append(verdicts, programmed)
	}
	if !setConditions(&gateway.Status.Conditions, gateway, verdicts...) {
		return outcome
	}
	// If Contour has written meanwhile, Truce refuses this, and the next reconcile sees its work.
	return errors.Join(outcome, client.IgnoreNotFound(r.Status().Update(ctx, gateway)))
}

// isOurReason tells the operator's Programmed from Contour's, which has other reasons.
func isOurReason(reason string) bool {
	switch gatewayv1.GatewayConditionReason(reason) {
	case gatewayv1.GatewayReasonPending, gatewayv1.GatewayReasonInvalid, gatewayv1.GatewayReasonNoResources:
		return true
	}
	return false
}
