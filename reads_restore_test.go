package truce_test

import (
	"fmt"
	"testing"

	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

// The operators share one restore, and each comes to know of it in another way.
func TestReadsAfterARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	plane, err := controlplane.Start(t.Context(), controlplane.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, plane.Stop()) })
	own := &trucetest.Cluster{Config: plane.Config(), Scheme: cluster.Scheme, CRDs: testapi.CRDs()}
	relists, writes, lags := own.Env(t), own.Env(t), own.Env(t)
	envs := []*trucetest.Env{relists, writes, lags}
	for _, env := range envs {
		o := &operator{Env: env}
		env.Create(o.widget("deleted"), o.widget("updated"))
	}
	must(t, plane.Backup(t.Context()))

	operators := map[*trucetest.Env]*operator{lags: startOn(t, lags, nil, merging)}
	operators[lags].freeze("widgets", &widget{})
	// Life goes on, for longer than the restored server takes to start.
	filler := (&operator{Env: own.Env(t)}).widget("filler")
	lags.Create(filler)
	for i := range 200 {
		must(t, trucetest.Edit(lags, filler, label("step", fmt.Sprint(i))))
	}
	// Informers wait at a gate while the server is down, or they would back off for long.
	var outage []*trucetest.Gate
	for _, env := range envs {
		if env != lags {
			operators[env] = startOn(t, env, nil, merging)
			operators[env].freeze("widgets", &widget{})
		}
		o := operators[env]
		must(t, o.update(o.get("updated"), color("lost")))
		must(t, o.c.Create(t.Context(), o.widget("created")))
		must(t, o.c.Delete(t.Context(), o.widget("deleted")))
		equal(t, "the widgets", o.names(), []string{"created", "updated"})
		outage = append(outage, env.PauseRequest(trucetest.Match{Verbs: trucetest.List | trucetest.Watch, Times: trucetest.Forever}))
	}
	relists.Events("widgets").Expire()
	writes.Events("widgets").Cut()
	lags.Events("widgets").Cut()
	must(t, plane.Restore(t.Context()))
	for i, env := range envs {
		outage[i].Open()
		env.Events("widgets").Release()
	}

	t.Run("a write shows at once", func(t *testing.T) {
		o := operators[writes].in(t)
		must(t, o.c.Create(t.Context(), o.widget("first")))
		equal(t, "the widgets", o.names(), []string{"deleted", "first", "updated"})
		must(t, o.c.Delete(t.Context(), o.widget("first")))
	})
	for name, env := range map[string]*trucetest.Env{"an informer that lists": relists, "one that waits for a lost version": writes, "one that saw nothing that was lost": lags} {
		t.Run(name, func(t *testing.T) {
			o := operators[env].in(t)
			shows := func(want ...string) {
				t.Helper()
				o.Eventually(func() error {
					if got := o.names(); fmt.Sprint(got) != fmt.Sprint(want) {
						return fmt.Errorf("the widgets are %v, want %v", got, want)
					}
					return nil
				})
			}
			shows("deleted", "updated")
			equal(t, "the color", o.get("updated").Spec.Color, "red")
			// The informer follows the restored server.
			o.Create(o.widget("rival"))
			shows("deleted", "rival", "updated")

			w := o.get("updated")
			o.rival(w, label("a", "b"))
			must(t, o.update(w, color("blue")))
			w = o.get("updated")
			equal(t, "the merged color and label", w.Spec.Color+w.Labels["a"], "blueb")
		})
	}
}
