package truce

import (
	"cmp"
	"errors"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	runtimecluster "sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// NewCluster is cluster.New with the client of [NewManager], for a second cluster or
// a member of a fleet. Each cluster has its own state, and one reconcile can use several.
// One that is added to a manager from NewManager also catches up after its leader election.
func NewCluster(config *rest.Config, clusterOptions ...runtimecluster.Option) (runtimecluster.Cluster, error) {
	return NewClusterWith(config, clusterOptions)
}

// NewClusterWith is [NewCluster] with Truce's options.
func NewClusterWith(config *rest.Config, clusterOptions []runtimecluster.Option, opts ...Option) (runtimecluster.Cluster, error) {
	var options runtimecluster.Options
	for _, apply := range clusterOptions {
		apply(&options)
	}
	settings, err := newSettings(cmp.Or(options.Scheme, scheme.Scheme), opts)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("truce: NewCluster needs a rest.Config")
	}
	made, err := adapter.NewCluster(config, options, settings.forAdapter())
	if err == nil {
		settings.announce(cmp.Or(options.Logger, log.Log))
	}
	return made, err
}
