package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const (
	// The label marks what the demo creates outside its namespace.
	ownerLabel, ownerValue = "app.kubernetes.io/managed-by", "truce-demo"
	// removal is the command that clears away a demo that was killed. A Widget's finalizer would hold up the rest.
	removal = `kubectl get widgets.demo.truce.example -A -o yaml | kubectl patch -f - --type=merge -p '{"metadata":{"finalizers":null}}'; ` +
		"kubectl delete crd,namespace -l " + ownerLabel + "=" + ownerValue
	// scratchTimeout bounds the setting up, and the cleaning up.
	scratchTimeout = time.Minute
	scratchPoll    = 100 * time.Millisecond
)

// RunInScratchNamespace is [Run] for a cluster that is in use. It creates one
// namespace and the demo's CRDs, changes nothing that was there before, and
// deletes what it created, also if it fails or ctx ends.
func RunInScratchNamespace(ctx context.Context, cfg *rest.Config, scenarios []Scenario, progress io.Writer) (_ Report, err error) {
	s, err := newScratch(cfg)
	if err != nil {
		return Report{}, err
	}
	// An interrupted create could succeed unseen, and be left behind.
	uninterrupted := context.WithoutCancel(ctx)
	defer func() {
		if failure := s.remove(uninterrupted); failure != nil {
			err = errors.Join(err, fmt.Errorf("clean up: %w\nTo finish, run this against that cluster: %s", failure, removal))
		} else if s.namespace != nil {
			fmt.Fprintf(progress, "Deleted namespace %s and the demo's CRDs.\n\n", s.namespace.Name)
		}
	}()
	if err := s.create(uninterrupted); err != nil {
		return Report{}, err
	}
	fmt.Fprintf(progress, "Running the scenarios in namespace %s...\n", s.namespace.Name)
	return playAll(ctx, cfg, s.namespace.Name, scenarios, contenders)
}

// A scratch holds what the demo has created on a cluster so far.
type scratch struct {
	config    *rest.Config
	client    client.Client
	crds      []*apiextensionsv1.CustomResourceDefinition
	namespace *corev1.Namespace
}

func newScratch(cfg *rest.Config) (*scratch, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = scratchTimeout
	c, err := client.New(cfg, client.Options{Scheme: newScheme()})
	return &scratch{config: cfg, client: c}, err
}

func (s *scratch) create(ctx context.Context) error {
	labels := func() map[string]string { return map[string]string{ownerLabel: ownerValue} }
	for _, crd := range crds() {
		crd.Labels = labels()
		switch err := s.client.Create(ctx, crd); {
		case apierrors.IsAlreadyExists(err):
			return fmt.Errorf("the cluster already has the CRD %s: another demo is running there, or one was killed. If none is running, run this against that cluster: %s", crd.Name, removal)
		case err != nil:
			return fmt.Errorf("create the CRD %s: %w", crd.Name, err)
		}
		s.crds = append(s.crds, crd)
	}
	if err := envtest.WaitForCRDs(s.config, s.crds, envtest.CRDInstallOptions{MaxTime: scratchTimeout, PollInterval: scratchPoll}); err != nil {
		return fmt.Errorf("wait for the demo's CRDs: %w", err)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "truce-demo-", Labels: labels()}}
	if err := s.client.Create(ctx, namespace); err != nil {
		return fmt.Errorf("create a scratch namespace: %w", err)
	}
	s.namespace = namespace
	return nil
}

// remove waits until the CRDs are gone, so that another demo can start. It
// leaves the emptying of the namespace to the cluster.
func (s *scratch) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, scratchTimeout)
	defer cancel()
	var errs []error
	remove := func(obj client.Object) {
		errs = append(errs, client.IgnoreNotFound(s.client.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())})))
	}
	if s.namespace != nil {
		for _, crd := range s.crds {
			errs = append(errs, s.clearFinalizers(ctx, crd))
		}
		remove(s.namespace)
	}
	for _, crd := range s.crds {
		remove(crd)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, crd := range s.crds {
		err := wait.PollUntilContextCancel(ctx, scratchPoll, true, func(ctx context.Context) (bool, error) {
			var stored apiextensionsv1.CustomResourceDefinition
			err := s.client.Get(ctx, client.ObjectKeyFromObject(crd), &stored)
			return stored.UID != crd.UID, client.IgnoreNotFound(err)
		})
		if err != nil {
			return fmt.Errorf("wait for the CRD %s to go: %w", crd.Name, err)
		}
	}
	return nil
}

// clearFinalizers removes those that the scenarios' controllers, which have stopped, added.
func (s *scratch) clearFinalizers(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
	kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Kind: crd.Spec.Names.Kind}
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind)
	if err := s.client.List(ctx, &list, client.InNamespace(s.namespace.Name)); err != nil {
		return err
	}
	var errs []error
	for _, item := range list.Items {
		if len(item.Finalizers) > 0 {
			errs = append(errs, client.IgnoreNotFound(s.client.Patch(ctx, &item, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
		}
	}
	return errors.Join(errs...)
}
