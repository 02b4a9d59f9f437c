package tutorial

import (
	"fmt"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

var cluster = &trucetest.Cluster{Scheme: NewScheme(), CRDPaths: []string{"crd.yaml"}}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	defer cluster.Stop()
	m.Run()
}

func TestOnStock(t *testing.T) {
	env := cluster.Env(t)
	mgr, err := ctrl.NewManager(env.Config, env.ManagerOptions())
	must(t, err)
	r := &Reconciler{mgr.GetClient()}
	must(t, ctrl.NewControllerManagedBy(mgr).For(&Backup{}).Owns(&batchv1.Job{}).Complete(r))
	env.Start(mgr)

	want := failures{LostFinalizer: true, DuplicateJob: true, LoggedError: true}
	if diff := cmp.Diff(want, race(t, env)); diff != "" {
		t.Error(diff)
	}
}

func TestOnTruce(t *testing.T) {
	env := cluster.Env(t)
	mgr, err := truce.NewManager(env.Config, env.ManagerOptions())
	must(t, err)
	r := &Reconciler{mgr.GetClient()}
	must(t, ctrl.NewControllerManagedBy(mgr).For(&Backup{}).Owns(&batchv1.Job{}).Complete(truce.Reconciler(r)))
	env.Start(mgr)

	if diff := cmp.Diff(failures{}, race(t, env)); diff != "" {
		t.Error(diff)
	}
}

type failures struct{ LostFinalizer, DuplicateJob, LoggedError bool }

// race creates a Backup under three forced races, and returns what has gone wrong.
func race(t *testing.T, env *trucetest.Env) failures {
	backup := &Backup{ObjectMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: "nightly"}, Spec: BackupSpec{Database: "orders"}}
	env.Before(trucetest.Match{Verbs: trucetest.Patch}, func() error { // 1
		return trucetest.Edit(env, backup, func(b *Backup) { controllerutil.AddFinalizer(b, "example.com/audit") })
	})
	env.Events("jobs").Hold()                                           // 2
	env.Before(trucetest.Match{Verbs: trucetest.Update}, func() error { // 3
		return trucetest.Edit(env, backup, func(b *Backup) { b.Labels = map[string]string{"team": "db"} })
	})
	env.Create(backup.DeepCopy())

	stored := &Backup{}
	env.Converges(func() error {
		err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(backup), stored)
		if err == nil && (stored.Status.Phase != "Started" || stored.Labels["team"] != "db" || !controllerutil.ContainsFinalizer(stored, finalizer)) {
			return fmt.Errorf("the Backup is %+v", stored)
		}
		return err
	})
	var jobs batchv1.JobList
	must(t, env.Client.List(t.Context(), &jobs, client.InNamespace(env.Namespace)))
	if len(jobs.Items) == 0 {
		t.Error("there is no Job")
	}
	found := failures{
		LostFinalizer: !controllerutil.ContainsFinalizer(stored, "example.com/audit"),
		DuplicateJob:  len(jobs.Items) > 1,
		LoggedError:   len(env.Errors()) > 0,
	}
	t.Logf("%+v", found)
	return found
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
