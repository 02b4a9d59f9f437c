package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// controllers returns those that kube-controller-manager is to run, or "" for none.
func (o Options) controllers() string {
	const collectors = "garbagecollector,namespace"
	switch {
	case o.StandIns:
		return collectors + ",deployment,replicaset,statefulset,daemonset,job,serviceaccount,pvc-protection,pv-protection"
	case o.GarbageCollection:
		return collectors
	}
	return ""
}

// RestartControllers starts kube-controller-manager anew, so that it knows the present
// CRDs. It returns once that has been seen to collect an object.
func (cp *ControlPlane) RestartControllers(ctx context.Context) error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.stopControllers()
	kubeconfig := filepath.Join(cp.dir, "kubeconfig")
	if _, err := cp.WriteKubeconfig(kubeconfig); err != nil {
		return err
	}
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	cmd := cp.Command(life, controllerManager.in(cp.assets), "--kubeconfig="+kubeconfig, "--controllers="+cp.controllers,
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")
	cmd.Stdout, cmd.Stderr = cp.output[controllerManager], cp.output[controllerManager]
	if err := cmd.Start(); err != nil {
		kill()
		return fmt.Errorf("start %s: %w", controllerManager.name, err)
	}

	ctx, fail := context.WithCancelCause(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		fail(errors.Join(errors.New("it exited"), cmd.Wait()))
	}()
	cp.stopControllers = func() {
		kill()
		<-exited
	}
	if err := cp.awaitCollection(ctx); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return cp.explain(fmt.Errorf("start %s: %w", controllerManager.name, err), controllerManager)
	}
	return nil
}

func (cp *ControlPlane) awaitCollection(ctx context.Context) error {
	core, err := corev1client.NewForConfig(cp.admin)
	if err != nil {
		return err
	}
	configMaps := core.ConfigMaps(metav1.NamespaceDefault)
	orphan, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		GenerateName:    "orphan-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "absent"}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := configMaps.Get(ctx, orphan.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
}

// Command is [exec.CommandContext] for a program that must not outlive this process, however
// that ends. On Unix, calling its Cancel also kills the processes that it has started.
func (cp *ControlPlane) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return cp.lifeline.command(ctx, name, args)
}
