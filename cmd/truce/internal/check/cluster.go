package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/object"
)

const (
	// namespace is that of the command's kubeconfig, and of objects that name none.
	namespace = metav1.NamespaceDefault
	// userManager is the field manager of the scenario.
	userManager = "truce-check"
)

var (
	crds       = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	// unwatched are written in the background or by the API server itself, and no outcome depends on them.
	unwatched = []string{
		"events", "events.events.k8s.io", "ipaddresses.networking.k8s.io", "servicecidrs.networking.k8s.io", "apiservices.apiregistration.k8s.io",
		"flowschemas.flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
	}
)

// A cluster is a control plane on which one run at a time is made. Runs that go side by
// side have a cluster each, since most commands watch all namespaces.
type cluster struct {
	plane    *controlplane.ControlPlane
	config   *rest.Config
	client   dynamic.Interface
	observer *observer
	// life ends the observer's informers.
	life context.Context
	end  context.CancelFunc
	// baseline has the objects as they were after the set-up. Each reset brings them back.
	baseline map[key]*unstructured.Unstructured
}

func startCluster(ctx context.Context, s *scenario, ignored []ignored, progress io.Writer) (_ *cluster, err error) {
	c := &cluster{observer: newObserver(ignored)}
	c.plane, err = controlplane.Start(ctx, controlplane.Options{
		StandIns: true, Progress: progress, Flags: []string{"--enable-priority-and-fairness=false"},
		Prepare: func(cfg *rest.Config) error { return installCRDs(cfg, s.crds) },
	})
	if err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.WithoutCancel(ctx))
	c.config = c.plane.Config()
	c.config.WarningHandlerWithContext = rest.NoWarnings{}
	if c.client, err = dynamic.NewForConfig(c.config); err == nil {
		err = c.setUp(ctx, s)
	}
	if err != nil {
		return nil, errors.Join(err, c.stop())
	}
	return c, nil
}

func (c *cluster) stop() error {
	c.end()
	return c.plane.Stop()
}

func installCRDs(cfg *rest.Config, manifests []manifest) error {
	typed := make([]*apiextensionsv1.CustomResourceDefinition, len(manifests))
	for i, m := range manifests {
		if m.GroupVersionKind().Version != crds.Version {
			return fmt.Errorf("%s: %s is %s, and the API server takes only %s", m.file, m, m.GetAPIVersion(), crds.GroupVersion())
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(m.Object, &typed[i]); err != nil {
			return fmt.Errorf("%s: %s: %w", m.file, m, err)
		}
	}
	return controlplane.InstallCRDs(cfg, typed)
}

func (c *cluster) setUp(ctx context.Context, s *scenario) error {
	if err := c.watchBuiltIn(ctx, s); err != nil {
		return err
	}
	if _, err := c.watchCustom(ctx); err != nil {
		return err
	}
	for _, m := range slices.Concat(s.setup, s.upTo(len(s.steps))) {
		if name := m.GetNamespace(); name != "" {
			ns := &unstructured.Unstructured{Object: object.Map{"apiVersion": "v1", "kind": "Namespace", "metadata": object.Map{"name": name}}}
			if _, err := c.client.Resource(namespaces).Create(ctx, ns, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
				return fmt.Errorf("%s: the namespace of %s: %w", m.file, m, err)
			}
		}
	}
	for _, m := range s.setup {
		if err := c.apply(ctx, c.client, m); err != nil {
			return err
		}
	}
	return c.takeBaseline(ctx)
}

func (c *cluster) watchBuiltIn(ctx context.Context, s *scenario) error {
	client, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return err
	}
	lists, err := client.ServerPreferredResources()
	if err != nil {
		return fmt.Errorf("listing the server's resources: %w", err)
	}
	var synced []cache.InformerSynced
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"watch", "delete"}}, lists) {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // The server wrote it.
		for _, r := range list.APIResources {
			name := version.WithResource(r.Name).GroupResource().String()
			if !slices.Contains(unwatched, name) && !slices.ContainsFunc(s.crds, func(m manifest) bool { return m.GetName() == name }) {
				synced = append(synced, c.observer.watch(c.life, c.client, resource{GroupVersionResource: version.WithResource(r.Name), kind: r.Kind, namespaced: r.Namespaced}))
			}
		}
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return context.Cause(ctx)
}

// watchCustom watches the resources of CRDs that are new, and reports whether there were any.
// It reads each in the version that is stored, so that no other version's schema prunes a field.
func (c *cluster) watchCustom(ctx context.Context) (bool, error) {
	var synced []cache.InformerSynced
	for k, obj := range c.observer.snapshot().live {
		if k.resource != crds.GroupResource() {
			continue
		}
		var crd apiextensionsv1.CustomResourceDefinition
		if _, known := c.observer.resource(schema.ParseGroupResource(k.name)); known ||
			runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &crd) != nil || !apihelpers.IsCRDConditionTrue(&crd, apiextensionsv1.Established) {
			continue
		}
		r := resource{kind: crd.Spec.Names.Kind, namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped, custom: true}
		for _, version := range crd.Spec.Versions {
			if version.Served && (version.Storage || r.Version == "") {
				r.GroupVersionResource = schema.ParseGroupResource(k.name).WithVersion(version.Name)
			}
		}
		if r.Version != "" {
			synced = append(synced, c.observer.watch(c.life, c.client, r))
		}
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return len(synced) > 0, context.Cause(ctx)
}

// noticeCRDs makes the observer and the garbage collector know the CRDs that the command has installed.
// Those stay through resets, so that this is paid for once.
func (c *cluster) noticeCRDs(ctx context.Context) error {
	added, err := c.watchCustom(ctx)
	if added && err == nil {
		err = c.plane.RestartControllers(ctx)
	}
	return err
}

// locate returns where a manifest's object is stored, and its resource in the manifest's version.
func (c *cluster) locate(m manifest) (key, resource, error) {
	r, ok := c.observer.resourceOf(m.kind())
	if !ok {
		return key{}, r, fmt.Errorf("%s: the server has no kind %s: pass its CRD with --setup", m.file, m.kind())
	}
	r.Version = m.GroupVersionKind().Version
	k := key{resource: r.GroupResource(), name: m.GetName()}
	if r.namespaced {
		k.namespace = cmp.Or(m.GetNamespace(), namespace)
	}
	return k, r, nil
}

// A refusedError is the server's answer to a manifest that it does not take.
type refusedError struct{ error }

func (c *cluster) apply(ctx context.Context, client dynamic.Interface, m manifest) error {
	k, r, err := c.locate(m)
	if err != nil {
		return err
	}
	obj := m.DeepCopy()
	obj.SetNamespace(k.namespace)
	stored, err := client.Resource(r.GroupVersionResource).Namespace(k.namespace).Apply(ctx, k.name, obj, metav1.ApplyOptions{FieldManager: userManager, Force: true})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return refusedError{fmt.Errorf("%s: the server refuses %s (%s): %w", m.file, m, m.GetAPIVersion(), err)}
	}
	c.observer.expect(k.resource, stored.GetResourceVersion())
	return nil
}

// tick is the unit in which all waits are counted.
const tick = 50 * time.Millisecond

// awaitTick sleeps, and then makes a request that reaches etcd. On a busy machine a
// tick is longer, and so is every wait.
func (c *cluster) awaitTick(ctx context.Context) error {
	select {
	case <-time.After(tick):
	case <-ctx.Done():
	}
	_, err := c.client.Resource(namespaces).Get(ctx, namespace, metav1.GetOptions{})
	return cmp.Or(context.Cause(ctx), err)
}
