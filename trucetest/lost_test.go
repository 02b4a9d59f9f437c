package trucetest_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

const ours, theirs = "example.com/ours", "example.com/theirs"

var anyWrite = trucetest.Match{Verbs: trucetest.Writes}

// A race has a process's cached client, under NoLostUpdates, and a Service that it has read.
type race struct {
	*trucetest.Env
	t       testing.TB
	c       client.Client
	service *corev1.Service
}

func newRace(t testing.TB, withTruce bool, finalizers ...string) *race {
	env := cluster.Env(t)
	env.NoLostUpdates()
	r := &race{Env: env.Fork(), t: t, service: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Finalizers: finalizers},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	}}
	r.Create(r.service)
	must(t, trucetest.EditStatus(env, r.service, setCondition("Theirs", metav1.ConditionFalse)))
	mgr, err := manager.New(r.Config, r.ManagerOptions())
	if withTruce {
		mgr, err = truce.NewManager(r.Config, r.ManagerOptions(), truce.MergeFor(r.service))
	}
	must(t, err)
	r.Start(mgr)
	r.c = mgr.GetClient()
	must(t, r.c.Get(t.Context(), client.ObjectKeyFromObject(r.service), r.service))
	return r
}

// rival changes the Service just before the process's next write.
func (r *race) rival(change func(*corev1.Service)) {
	service := r.service.DeepCopy()
	r.Before(anyWrite, func() error { return trucetest.Edit(r.Env, service, change) })
}

func (r *race) patch(change func(*corev1.Service)) error {
	patch := client.MergeFrom(r.service.DeepCopy())
	change(r.service)
	return r.c.Patch(r.t.Context(), r.service, patch)
}

func (r *race) rawPatch(kind types.PatchType, data string) {
	must(r.t, r.c.Patch(r.t.Context(), r.service, client.RawPatch(kind, []byte(data))))
}

func add(finalizer string) func(*corev1.Service) {
	return func(s *corev1.Service) { controllerutil.AddFinalizer(s, finalizer) }
}

func remove(finalizer string) func(*corev1.Service) {
	return func(s *corev1.Service) { controllerutil.RemoveFinalizer(s, finalizer) }
}

func setCondition(name string, status metav1.ConditionStatus) func(*corev1.Service) {
	return func(s *corev1.Service) {
		meta.SetStatusCondition(&s.Status.Conditions, metav1.Condition{Type: name, Status: status, Reason: "Tested"})
	}
}

func addPort(name string, port int32) func(*corev1.Service) {
	return func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: name, Port: port})
	}
}

func TestNoLostUpdatesFailsOnStockAndPassesOnTruce(t *testing.T) {
	t.Parallel()
	const dropped = `lost update: patch services a had no lock, and dropped metadata.finalizers[example.com/theirs], which "rival" had added`
	for name, test := range map[string]struct {
		finalizers []string
		run        func(*race)
		want       string
	}{
		"adding a finalizer": {want: dropped, run: func(r *race) {
			r.rival(add(theirs))
			must(r.t, r.patch(add(ours)))
		}},
		"removing the only finalizer that was seen": {finalizers: []string{ours}, want: dropped, run: func(r *race) {
			r.rival(add(theirs))
			must(r.t, r.patch(remove(ours)))
		}},
		"which lets the object go": {finalizers: []string{ours}, want: dropped, run: func(r *race) {
			r.Events("services").Hold()
			must(r.t, trucetest.Edit(r.Env, r.service, add(theirs)))
			must(r.t, r.Client.Delete(r.t.Context(), r.service))
			must(r.t, r.patch(remove(ours)))
		}},
		"a write whose response is lost": {want: dropped, run: func(r *race) {
			r.rival(add(theirs))
			r.DropResponse(anyWrite)
			if r.patch(add(ours)) == nil {
				r.t.Errorf("the response came")
			}
		}},
		"a finalizer that was removed": {finalizers: []string{theirs}, want: "brought back metadata.finalizers[example.com/theirs]", run: func(r *race) {
			r.rival(remove(theirs))
			must(r.t, r.patch(add(ours)))
		}},
		"a list that the schema keys": {want: "dropped spec.ports[port=81,protocol=TCP]", run: func(r *race) {
			r.rival(addPort("theirs", 81))
			must(r.t, r.patch(addPort("ours", 82)))
		}},
		"a condition": {want: "patch services/status a had no lock, and reverted status.conditions[Theirs]", run: func(r *race) {
			r.Events("services").Hold()
			must(r.t, trucetest.EditStatus(r.Env, r.service, setCondition("Theirs", metav1.ConditionTrue)))
			patch := client.MergeFrom(r.service.DeepCopy())
			setCondition("Ours", metav1.ConditionTrue)(r.service)
			must(r.t, r.c.Status().Patch(r.t.Context(), r.service, patch))
		}},
		"a taint, by a strategic patch": {want: "dropped spec.taints[key=theirs,effect=NoSchedule]", run: func(r *race) {
			taint := func(key string) func(*corev1.Node) {
				return func(n *corev1.Node) {
					n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
				}
			}
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}
			r.Create(node)
			must(r.t, r.c.Get(r.t.Context(), client.ObjectKeyFromObject(node), node))
			r.Before(anyWrite, func() error { return trucetest.Edit(r.Env, node, taint("theirs")) })
			patch := client.StrategicMergeFrom(node.DeepCopy())
			taint("ours")(node)
			must(r.t, r.c.Patch(r.t.Context(), node, patch))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			failure(t, func(t testing.TB) { test.run(newRace(t, false, test.finalizers...)) }, test.want, "timeline:")
			test.run(newRace(t, true, test.finalizers...))
		})
	}
}

func TestNoLostUpdatesSeesAnUpdateWithNoVersion(t *testing.T) {
	t.Parallel()
	failure(t, func(t testing.TB) {
		r := newRace(t, false, ours)
		r.rival(add(theirs))
		r.service.ResourceVersion = ""
		must(t, r.c.Update(t.Context(), r.service))
	}, "update services a had no lock, and dropped metadata.finalizers[example.com/theirs]")
}

func TestNoLostUpdatesSeesASiblingController(t *testing.T) {
	t.Parallel()
	failure(t, func(t testing.TB) {
		r := newRace(t, false)
		r.Events("services").Hold()
		sibling := *r
		sibling.c, sibling.service = client.WithFieldOwner(r.c, "sibling"), r.service.DeepCopy()
		must(t, sibling.patch(add(theirs)))
		must(t, r.patch(add(ours)))
	}, `which "sibling" had added`)
}

func TestNoLostUpdatesPassesWhatAWriterMeant(t *testing.T) {
	t.Parallel()
	const other = "example.com/other"
	for name, test := range map[string]struct {
		finalizers []string
		run        func(*race)
	}{
		"removing another's finalizer that a watch brought": {run: func(r *race) {
			must(r.t, trucetest.Edit(r.Env, r.service, add(theirs)))
			r.Eventually(func() error {
				if err := r.c.Get(r.t.Context(), client.ObjectKeyFromObject(r.service), r.service); err != nil || len(r.service.Finalizers) > 0 {
					return err
				}
				return errors.New("the cache lacks the finalizer")
			})
			r.rival(func(s *corev1.Service) { s.Labels = map[string]string{"a": "b"} })
			must(r.t, r.patch(func(s *corev1.Service) { s.Finalizers = []string{ours} }))
		}},
		"removing what only its own write's answer showed": {finalizers: []string{other}, run: func(r *race) {
			r.Events("services").Hold()
			must(r.t, r.patch(add(ours)))
			r.rival(addPort("theirs", 81))
			must(r.t, r.patch(remove(ours)))
		}},
		"adding its finalizer again from a stale cache": {run: func(r *race) {
			r.Events("services").Hold()
			stale := r.service.DeepCopy()
			must(r.t, r.patch(add(ours)))
			r.rival(remove(ours))
			r.service = stale
			must(r.t, r.patch(add(ours)))
		}},
		"clearing all finalizers": {finalizers: []string{ours, other}, run: func(r *race) {
			r.rival(add(theirs))
			r.rawPatch(types.MergePatchType, `{"metadata":{"finalizers":null}}`)
		}},
		"clearing a list that it saw empty": {run: func(r *race) {
			r.rival(add(theirs))
			r.rawPatch(types.MergePatchType, `{"metadata":{"finalizers":null}}`)
		}},
		"removing an item by name": {finalizers: []string{ours}, run: func(r *race) {
			r.rival(add(theirs))
			r.rawPatch(types.StrategicMergePatchType, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["`+theirs+`"]}}`)
		}},
		"a write that changes nothing, after the rival's own removal": {finalizers: []string{ours}, run: func(r *race) {
			r.Events("services").Hold()
			must(r.t, trucetest.Edit(r.Env, r.service, add(theirs)))
			r.rival(remove(theirs))
			r.rawPatch(types.MergePatchType, `{"metadata":{"finalizers":["`+ours+`"]}}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.run(newRace(t, false, test.finalizers...))
		})
	}
}

func TestExplorerChecksForLostUpdates(t *testing.T) {
	t.Parallel()
	// The scenario's own check does not look at the rival's finalizer.
	scenario := func(t testing.TB, env *trucetest.Env) {
		cm := configMap(env, "a")
		env.Create(cm)
		env.Rival("adds its own finalizer", func() error {
			return trucetest.Edit(env, cm, func(cm *corev1.ConfigMap) { controllerutil.AddFinalizer(cm, theirs) })
		})
		c, read := operatorClient(t, env), &corev1.ConfigMap{}
		env.Eventually(func() error {
			if err := c.Get(t.Context(), client.ObjectKeyFromObject(cm), read); err != nil {
				return err
			}
			patch := client.MergeFrom(read.DeepCopy())
			controllerutil.AddFinalizer(read, ours)
			return c.Patch(t.Context(), read, patch)
		})
		env.Converges(func() error { return nil })
	}
	x := trucetest.Exploration{Schedules: 1}
	failure(t, func(t testing.TB) { cluster.Explore(t, x, scenario) }, "seed 1 fails", "lost update: patch configmaps a")
	x.AllowLostUpdates = true
	cluster.Explore(t, x, scenario)
}
