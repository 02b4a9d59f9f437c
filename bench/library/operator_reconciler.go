package main

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const operatorFinalizer = "bench.truce.example/cleanup"

// databaseReconciler runs a database for each widget, in the style of a kubebuilder project.
// Its templates leave out what the server fills in, so CreateOrUpdate always sees a difference
// in the StatefulSet and the Service.
type databaseReconciler struct {
	client.Client
	// comparesStatus sends the status only if it has changed.
	comparesStatus bool
}

func (r *databaseReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	w := &widget{}
	if err := r.Get(ctx, request.NamespacedName, w); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if controllerutil.AddFinalizer(w, operatorFinalizer) {
		if err := r.Update(ctx, w); err != nil {
			return reconcile.Result{}, err
		}
	}

	name := metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}
	config, service, set := &corev1.ConfigMap{ObjectMeta: name}, &corev1.Service{ObjectMeta: name}, &appsv1.StatefulSet{ObjectMeta: name}
	for _, child := range []struct {
		client.Object
		fill func()
	}{
		{config, func() { config.Data = map[string]string{"color": w.Spec.Color} }},
		{service, func() { fillService(service, w) }},
		{set, func() { fillStatefulSet(set, w) }},
	} {
		if _, err := controllerutil.CreateOrUpdate(ctx, r, child.Object, func() error {
			child.fill()
			return controllerutil.SetControllerReference(w, child.Object, r.Scheme())
		}); err != nil {
			return reconcile.Result{}, err
		}
	}

	before := w.DeepCopy()
	w.Status.Count, w.Status.ObservedGeneration = int64(set.Status.ReadyReplicas), w.Generation
	ready := metav1.Condition{
		Type: "Ready", Status: metav1.ConditionFalse, Reason: "Replicas", ObservedGeneration: w.Generation,
		Message: fmt.Sprintf("%d of %d replicas are ready", set.Status.ReadyReplicas, w.Spec.Replicas),
	}
	if set.Status.ReadyReplicas == w.Spec.Replicas {
		ready.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&w.Status.Conditions, ready)
	if r.comparesStatus && equality.Semantic.DeepEqual(before.Status, w.Status) {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, r.Status().Update(ctx, w)
}

func podLabels(w *widget) map[string]string { return map[string]string{"database": w.Name} }

func fillService(service *corev1.Service, w *widget) {
	service.Spec.ClusterIP = corev1.ClusterIPNone
	service.Spec.Selector = podLabels(w)
	service.Spec.Ports = []corev1.ServicePort{{Name: "db", Port: 5432}}
}

func fillStatefulSet(set *appsv1.StatefulSet, w *widget) {
	set.Spec.ServiceName, set.Spec.Replicas = w.Name, new(w.Spec.Replicas)
	set.Spec.Selector = &metav1.LabelSelector{MatchLabels: podLabels(w)}
	set.Spec.Template = corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: podLabels(w)},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "db", Image: "registry.example/db:" + w.Spec.Color,
			Ports:        []corev1.ContainerPort{{Name: "db", ContainerPort: 5432}},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		}}},
	}
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}}
}
