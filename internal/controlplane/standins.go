package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
)

// Pods and Services get addresses on loopback, so that a program that dials one reaches no other machine.
const (
	serviceRangeFlag = "service-cluster-ip-range"
	serviceRange     = "127.96.0.0/16"
	firstPodAddress  = "127.128.0.1"

	standInName = "truce-stand-in"
)

// standIns play a scheduler, a kubelet and a storage driver. No container runs, and no volume exists.
type standIns struct {
	client kubernetes.Interface
	// nextAddress is used by the Pods' worker alone.
	nextAddress netip.Addr
}

func (cp *ControlPlane) startStandIns(ctx context.Context) error {
	cfg := cp.Config()
	cfg.UserAgent = standInName
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	s := &standIns{client: client, nextAddress: netip.MustParseAddr(firstPodAddress)}
	if err := errors.Join(s.createNode(ctx), s.createStorageClass(ctx)); err != nil {
		return fmt.Errorf("start the stand-ins: %w", err)
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	core := client.CoreV1().RESTClient()
	workers.Go(func() { control(life, core, "pods", &corev1.Pod{}, s.runPod) })
	workers.Go(func() { control(life, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, s.bindClaim) })
	cp.stopStandIns = func() {
		stop()
		workers.Wait()
	}
	return nil
}

// control calls act with a copy of each object that changes, and again if that fails, until ctx ends.
func control[T runtime.Object](ctx context.Context, core cache.Getter, plural string, kind T, act func(context.Context, T) error) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, time.Second))
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(obj any) { queue.Add(cache.MetaObjectToName(obj.(metav1.Object)).String()) }
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(core, plural, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    kind,
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }},
	})
	go informer.RunWithContext(ctx)
	for key, done := queue.Get(); !done; key, done = queue.Get() {
		if obj, exists, _ := store.GetByKey(key); exists && act(ctx, obj.(T).DeepCopyObject().(T)) != nil {
			queue.AddRateLimited(key)
		} else {
			queue.Forget(key)
		}
		queue.Done(key)
	}
}

// createNode gives the Node no address, so that the API server refuses logs and exec without dialling.
func (s *standIns) createNode(ctx context.Context) error {
	plenty := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("1k"), corev1.ResourceMemory: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("10k"),
	}
	node, err := s.client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: standInName, Labels: map[string]string{corev1.LabelHostname: standInName, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: plenty, Allocatable: plenty,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	node.Spec.Taints = nil // Admission taints every new Node as not ready.
	_, err = s.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (s *standIns) createStorageClass(ctx context.Context) error {
	_, err := s.client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: standInName, Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: standInName, AllowVolumeExpansion: ptr.To(true),
	}, metav1.CreateOptions{})
	return err
}

// runPod takes a Pod one step on. It leaves a Pod alone that has ended, or that somebody has made unready.
func (s *standIns) runPod(ctx context.Context, pod *corev1.Pod) error {
	pods := s.client.CoreV1().Pods(pod.Namespace)
	switch {
	case pod.DeletionTimestamp != nil:
		if ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
			return nil
		}
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	case len(pod.Spec.SchedulingGates) > 0 || pod.Status.Phase != corev1.PodPending:
		return nil
	case pod.Spec.NodeName == "":
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: standInName},
		}, metav1.CreateOptions{})
	}
	setStarted(pod, s.nextAddress.String())
	s.nextAddress = s.nextAddress.Next()
	_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// setStarted makes a Job's Pod succeed, and any other run.
func setStarted(pod *corev1.Pod, address string) {
	now, status := metav1.Now(), &pod.Status
	finished := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}}
	state, ready := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}, corev1.ConditionTrue
	status.Phase, status.StartTime, status.HostIP, status.PodIP = corev1.PodRunning, &now, "127.0.0.1", address
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
		status.Phase, state, ready = corev1.PodSucceeded, finished, corev1.ConditionFalse
	}
	status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: now},
		{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: now},
		{Type: corev1.ContainersReady, Status: ready, LastTransitionTime: now},
		{Type: corev1.PodReady, Status: ready, LastTransitionTime: now},
	}
	statuses := func(containers []corev1.Container, state corev1.ContainerState, ready bool) (all []corev1.ContainerStatus) {
		for _, c := range containers {
			all = append(all, corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: ready, Started: ptr.To(state.Running != nil)})
		}
		return all
	}
	status.InitContainerStatuses = statuses(pod.Spec.InitContainers, finished, true)
	status.ContainerStatuses = statuses(pod.Spec.Containers, state, ready == corev1.ConditionTrue)
}

// bindClaim also grants a claim's growth.
func (s *standIns) bindClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) (err error) {
	claims := s.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	switch {
	case claim.DeletionTimestamp != nil:
	case claim.Spec.VolumeName == "":
		claim.Spec.VolumeName = "pvc-" + string(claim.UID)
		_, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
	case claim.Status.Phase != corev1.ClaimBound || !equality.Semantic.DeepEqual(claim.Status.Capacity, claim.Spec.Resources.Requests):
		claim.Status.Phase, claim.Status.AccessModes, claim.Status.Capacity = corev1.ClaimBound, claim.Spec.AccessModes, claim.Spec.Resources.Requests
		_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	}
	return err
}
