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

// startCollector runs kube-controller-manager, and returns once it has been
// seen to collect an object.
func (cp *ControlPlane) startCollector(ctx context.Context, assets string) error {
	kubeconfig := filepath.Join(cp.dir, "kubeconfig")
	if _, err := cp.WriteKubeconfig(kubeconfig); err != nil {
		return err
	}
	path, err := cp.lifeline.tie(controllerManager.in(assets))
	if err != nil {
		return err
	}
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(life, path, "--kubeconfig="+kubeconfig, "--controllers=garbagecollector,namespace",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")
	cmd.Stdout, cmd.Stderr = cp.output[controllerManager], cp.output[controllerManager]
	isolate(cmd)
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
	cp.stopCollector = func() {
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
