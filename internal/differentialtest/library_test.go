package differentialtest_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/differentialtest"
	"github.com/truce-k8s/truce/internal/seedtest"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

var programs = flag.Int("programs", 200, "how many to run")

func TestTheLibraryKeepsTheRule(t *testing.T) {
	log.SetLogger(logr.Discard())
	cluster := &trucetest.Cluster{Scheme: testapi.NewScheme(), CRDs: testapi.CRDs()}
	t.Cleanup(cluster.Stop)
	const shards = 4
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			options := env.ManagerOptions()
			options.Logger = log.Log
			mgr, err := truce.NewManager(env.Config, options)
			if err != nil {
				t.Fatal(err)
			}
			env.Start(mgr)
			clientset, err := client.New(mgr.GetConfig(), client.Options{Scheme: cluster.Scheme})
			if err != nil {
				t.Fatal(err)
			}
			subject := differentialtest.Subject{Client: mgr.GetClient(), Clientset: clientset, Wrap: truce.Reconciler[reconcile.Request], Cached: true}
			differentialtest.Run(t, env, subject, seedtest.Seed()*shards+shard, *programs/shards)
		})
	}
}
