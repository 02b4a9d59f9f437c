package helm

import "github.com/truce-k8s/truce/cmd/truce/internal/operator"

var (
	readyGauge  = operator.NewResourceGauge("helm_operator_release_ready", "1 while a resource's Ready condition is True, and otherwise 0.")
	failedGauge = operator.NewResourceGauge("helm_operator_release_failed", "1 from the failure of a resource's release until it recovers, retries included, and otherwise 0.")
)

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
