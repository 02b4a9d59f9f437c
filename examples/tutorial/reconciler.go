package tutorial

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const finalizer = "tutorial.truce.example/archive"

// Reconciler is plain controller-runtime: it does not import Truce.
type Reconciler struct{ client.Client }

// Reconcile gives a Backup its finalizer, its Job and its phase.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	backup := &Backup{}
	if err := r.Get(ctx, req.NamespacedName, backup); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	patch := client.MergeFrom(backup.DeepCopy())
	if backup.DeletionTimestamp != nil {
		controllerutil.RemoveFinalizer(backup, finalizer) // Clean-up would go here.
		return ctrl.Result{}, r.Patch(ctx, backup, patch)
	}
	if controllerutil.AddFinalizer(backup, finalizer) {
		if err := r.Patch(ctx, backup, patch); err != nil { // 1
			return ctrl.Result{}, err
		}
	}

	var jobs batchv1.JobList
	if err := r.List(ctx, &jobs, client.InNamespace(req.Namespace), client.MatchingLabels{"backup": req.Name}); err != nil {
		return ctrl.Result{}, err
	}
	if len(jobs.Items) == 0 { // 2
		if err := r.createJob(ctx, backup); err != nil {
			return ctrl.Result{}, err
		}
	}

	backup.Status.Phase = "Started"
	return ctrl.Result{}, r.Status().Update(ctx, backup) // 3
}

func (r *Reconciler) createJob(ctx context.Context, backup *Backup) error {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: backup.Namespace, GenerateName: backup.Name + "-", Labels: map[string]string{"backup": backup.Name}},
		Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers:    []corev1.Container{{Name: "backup", Image: "example.com/backup", Args: []string{backup.Spec.Database}}},
		}}},
	}
	if err := ctrl.SetControllerReference(backup, job, r.Scheme()); err != nil {
		return err
	}
	return r.Create(ctx, job)
}
