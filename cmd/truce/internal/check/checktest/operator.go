// Package checktest is an operator for the tests of truce check. It is correct unless
// it is given the name of a bug, and noisy in the ways that real operators are.
//
// A Widget gets a Secret with a random password, a ConfigMap with a generated name, a Deployment
// with the password's checksum, and a record that no owner reference collects.
package checktest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const finalizer = "check.truce.example/record"

// Main runs the operator, with leader election. The arguments of the process name its bugs.
func Main() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: server.Options{BindAddress: "0"}, Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		LeaderElection: true, LeaderElectionID: "widgets", LeaderElectionNamespace: metav1.NamespaceDefault,
	})
	if err == nil {
		r := &reconciler{Client: mgr.GetClient(), live: mgr.GetAPIReader(), bugs: os.Args[1:], recorded: map[string]bool{}}
		err = ctrl.NewControllerManagedBy(mgr).For(newWidget()).Owns(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).Owns(&appsv1.Deployment{}).Complete(r)
	}
	if err == nil {
		err = mgr.Start(context.Background())
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func newWidget() *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(schema.GroupVersionKind{Group: "check.truce.example", Version: "v1", Kind: "Widget"})
	return widget
}

type status struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Worker             string             `json:"worker,omitempty"`
	Note               string             `json:"note,omitempty"`
	Color              string             `json:"color,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type reconciler struct {
	client.Client
	live     client.Reader
	bugs     []string
	recorded map[string]bool
}

func (r *reconciler) has(bug string) bool { return slices.Contains(r.bugs, bug) }

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if r.has("does-nothing") {
		return ctrl.Result{}, nil
	}
	if r.has("remembers-names") {
		time.Sleep(100 * time.Millisecond) // A slow reconcile meets a deletion and a create as one.
	}
	widget := newWidget()
	if err := r.Get(ctx, req.NamespacedName, widget); err != nil {
		delete(r.recorded, req.Name)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	err := r.reconcile(ctx, widget)
	if err != nil && r.has("exits-on-error") && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
		fmt.Fprintln(os.Stderr, "giving up:", err)
		os.Exit(3)
	}
	if err != nil && r.has("waits-after-error") {
		time.Sleep(4 * time.Second) // This is slow, but no bug.
	}
	if wait := r.untilMature(widget); wait > 0 && err == nil {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	return ctrl.Result{}, err
}

// untilMature is no bug, but a silent timer that a restart does not bring forward.
func (r *reconciler) untilMature(widget *unstructured.Unstructured) time.Duration {
	if !r.has("matures") {
		return 0
	}
	return time.Until(widget.GetCreationTimestamp().Add(5 * time.Second))
}

func (r *reconciler) reconcile(ctx context.Context, widget *unstructured.Unstructured) error {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.GetNamespace(), Name: widget.GetName() + "-record"}}
	// Nothing collects the record, so it is made and deleted only for the Widget as it is now.
	current := newWidget()
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(widget), current); err != nil || current.GetResourceVersion() != widget.GetResourceVersion() {
		return client.IgnoreNotFound(err)
	}
	read := widget.DeepCopy()
	if widget.GetDeletionTimestamp() != nil {
		if err := client.IgnoreNotFound(r.Delete(ctx, record)); err != nil || !controllerutil.RemoveFinalizer(widget, finalizer) {
			return err
		}
		return r.Update(ctx, widget)
	}
	if controllerutil.AddFinalizer(widget, finalizer) {
		patch := client.MergeFromWithOptions(read, client.MergeFromWithOptimisticLock{})
		if r.has("unlocked-patch") {
			patch = client.MergeFrom(read)
		}
		if err := r.Patch(ctx, widget, patch); err != nil {
			return err
		}
	}
	if !r.has("remembers-names") || !r.recorded[widget.GetName()] {
		if err := client.IgnoreAlreadyExists(r.Create(ctx, record)); err != nil {
			return err
		}
		r.recorded[widget.GetName()] = true
	}

	var now status
	stored, _, _ := unstructured.NestedMap(widget.Object, "status")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &now); err != nil {
		return err
	}
	var err error
	if now.Worker, err = r.ensureWorker(ctx, widget); err != nil {
		return err
	}
	ready, err := r.ensureDeployment(ctx, widget, now.ObservedGeneration)
	if err != nil {
		return err
	}
	return r.writeStatus(ctx, widget, now, ready)
}

func (r *reconciler) child(widget *unstructured.Unstructured, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: widget.GetNamespace(), Name: name, Labels: map[string]string{"widget": string(widget.GetUID())},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(widget, widget.GroupVersionKind())},
	}
}

func (r *reconciler) ensureWorker(ctx context.Context, widget *unstructured.Unstructured) (string, error) {
	worker := &corev1.ConfigMap{ObjectMeta: r.child(widget, ""), Data: map[string]string{"made": time.Now().Format(time.RFC3339)}}
	worker.GenerateName = widget.GetName() + "-worker-"
	reader := r.live
	if r.has("lists-from-cache") {
		reader = r.Client
	}
	var workers corev1.ConfigMapList
	if err := reader.List(ctx, &workers, client.MatchingLabels(worker.Labels)); err != nil {
		return "", err
	} else if len(workers.Items) > 0 {
		return workers.Items[0].Name, nil
	}
	made := worker.DeepCopy()
	err := r.Create(ctx, made)
	if err != nil && r.has("retries-create") {
		made = worker.DeepCopy()
		err = r.Create(ctx, made)
	}
	if err == nil && r.has("sleeps-for-cache") {
		time.Sleep(50 * time.Millisecond)
		if apierrors.IsNotFound(r.Get(ctx, client.ObjectKeyFromObject(made), &corev1.ConfigMap{})) {
			err = r.Create(ctx, worker)
		}
	}
	return made.Name, err
}

var errNotCollected = errors.New("a child of an earlier Widget is still there")

func (r *reconciler) ensureDeployment(ctx context.Context, widget *unstructured.Unstructured, observed int64) (ready bool, err error) {
	secret := &corev1.Secret{ObjectMeta: r.child(widget, widget.GetName())}
	made, err := controllerutil.CreateOrUpdate(ctx, r, secret, func() error {
		if secret.Data == nil {
			secret.Data = map[string][]byte{"password": []byte(rand.Text())}
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	size, _, _ := unstructured.NestedInt64(widget.Object, "spec", "size")
	deployment := &appsv1.Deployment{ObjectMeta: r.child(widget, widget.GetName())}
	if r.has("deploys-with-secret") && made != controllerutil.OperationResultCreated &&
		apierrors.IsNotFound(r.live.Get(ctx, client.ObjectKeyFromObject(deployment), &appsv1.Deployment{})) {
		return false, nil
	}
	_, err = controllerutil.CreateOrUpdate(ctx, r, deployment, func() error {
		if !metav1.IsControlledBy(secret, widget) || !metav1.IsControlledBy(deployment, widget) {
			return errNotCollected
		}
		if !r.has("trusts-generation") || observed != widget.GetGeneration() {
			deployment.Spec.Replicas = new(int32(size)) //nolint:gosec // The tests' sizes are small.
		}
		if pod := &deployment.Spec.Template; deployment.Spec.Selector == nil {
			deployment.Spec.Selector, pod.Labels = &metav1.LabelSelector{MatchLabels: deployment.Labels}, deployment.Labels
			pod.Annotations = map[string]string{"checksum": fmt.Sprintf("%x", sha256.Sum256(secret.Data["password"]))}
			pod.Spec.Containers = []corev1.Container{{Name: "app", Image: "app"}}
		}
		return nil
	})
	return deployment.Status.ReadyReplicas == ptr.Deref(deployment.Spec.Replicas, 1), err
}

func (r *reconciler) writeStatus(ctx context.Context, widget *unstructured.Unstructured, now status, ready bool) error {
	if r.has("trusts-generation") {
		if err := r.live.Get(ctx, client.ObjectKeyFromObject(widget), widget); err != nil {
			return err
		}
	}
	condition := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Deployed", ObservedGeneration: widget.GetGeneration()}
	if ready {
		condition.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&now.Conditions, condition)
	now.ObservedGeneration, now.Note = widget.GetGeneration(), fmt.Sprintf("%s serves %s", now.Worker, widget.GetUID())
	switch {
	case r.has("counts-writes"):
		now.Note = widget.GetResourceVersion()
	case r.has("matures") && r.untilMature(widget) <= 0:
		now.Color = "green"
	}
	next, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&now)
	if err != nil || equality.Semantic.DeepEqual(next, widget.Object["status"]) {
		return err
	}
	widget.Object["status"] = next
	return r.Status().Update(ctx, widget)
}
