package proxy_test

import (
	"flag"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/differentialtest"
	"github.com/truce-k8s/truce/internal/seedtest"
	"github.com/truce-k8s/truce/internal/testapi"
)

var programs = flag.Int("programs", 30, "how many the differential test runs, with watches and without")

// The proxy has the defaults of truce run. With watches, responses are held and a rival's write may have been given.
func TestTheProxyKeepsTheRule(t *testing.T) {
	for i, name := range []string{"without watches", "with watches"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rigOn(t, cluster.Env(t), proxy.Options{Hold: time.Second, Lists: proxy.GuardLists})
			c, err := client.NewWithWatch(r.grant.Config(), client.Options{Scheme: cluster.Scheme})
			must(t, err)
			for _, list := range []client.ObjectList{&testapi.WidgetList{}, &appsv1.DeploymentList{}, &corev1.NodeList{}}[:3*i] {
				w, err := c.Watch(t.Context(), list, client.InNamespace(r.Namespace))
				must(t, err)
				defer w.Stop()
				go func() {
					for range w.ResultChan() { // A watch that is not read is not waited for.
					}
				}()
			}
			differentialtest.Run(t, r.Env, differentialtest.Subject{Client: c, Clientset: c}, 2*seedtest.Seed()+uint64(i), *programs)
			t.Logf("%d writes, %d conflicts, %d patches that met another's items", len(r.writes), len(r.conflicts), len(r.losses))
		})
	}
}
