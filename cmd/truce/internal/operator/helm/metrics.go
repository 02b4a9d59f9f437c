package helm

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

var (
	releaseReady   = operator.NewResourceGauge("helm_operator_release_ready", "1 while a resource's Ready condition is True, and otherwise 0.")
	releaseFailing = operator.NewResourceGauge("helm_operator_release_failed", "1 from the failure of a resource's release until it recovers, retries included, and otherwise 0.")
)

func recordRelease(cr *unstructured.Unstructured, isReady, hasFailed bool) {
	labels := operator.ResourceLabels(cr.GroupVersionKind(), client.ObjectKeyFromObject(cr))
	for gauge, holds := range map[*prometheus.GaugeVec]bool{releaseReady: isReady, releaseFailing: hasFailed} {
		value := 0.0
		if holds {
			value = 1
		}
		gauge.WithLabelValues(labels...).Set(value)
	}
}

func forgetRelease(kind schema.GroupVersionKind, key types.NamespacedName) {
	releaseReady.DeleteLabelValues(operator.ResourceLabels(kind, key)...)
	releaseFailing.DeleteLabelValues(operator.ResourceLabels(kind, key)...)
}
