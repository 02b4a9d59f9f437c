//go:build unix

package docs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/go-logr/logr"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/controlplane"
)

var stopSharedPlane = func() {}

var sharedPlane = sync.OnceValues(func() (*controlplane.ControlPlane, error) {
	log.SetLogger(logr.Discard())
	plane, err := controlplane.Start(context.Background(), controlplane.Options{})
	if err != nil {
		return nil, err
	}
	stopSharedPlane = func() {
		if err := plane.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
	return plane, controlplane.InstallCRDs(plane.Config(), nil, filepath.Join(root, "internal/proxy/testdata/widgets.yaml"),
		filepath.Join(root, "examples/helm/config/crd"), filepath.Join(root, "examples/ansible/config/crd"))
})

// connect gives the terminal a namespace of its own on the shared control plane.
func (term *terminal) connect() {
	plane, err := sharedPlane()
	term.must(err)
	term.config = plane.Config()
	term.client, err = client.New(term.config, client.Options{})
	term.must(err)
	term.namespace = term.create("admin", `{apiVersion: v1, kind: Namespace, metadata: {generateName: docs-}}`).GetName()
	term.client = client.NewNamespacedClient(term.client, term.namespace)
	term.env = append(term.env, "WATCH_NAMESPACE="+term.namespace)

	_, err = plane.WriteKubeconfig(term.path("~/kubeconfig"))
	term.must(err)
	kubeconfig, err := clientcmd.LoadFromFile(term.path("~/kubeconfig"))
	term.must(err)
	kubeconfig.Contexts[controlplane.ContextName].Namespace = term.namespace
	term.must(clientcmd.WriteToFile(*kubeconfig, term.path("~/kubeconfig")))
}

// connectToShop is for the pages that name that namespace.
func (term *terminal) connectToShop() {
	term.connect()
	c, err := client.New(term.config, client.Options{})
	term.must(err)
	term.must(client.IgnoreAlreadyExists(c.Create(term.Context(), term.object(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`))))
	term.client, term.namespace = client.NewNamespacedClient(c, "shop"), "shop"
}

// startSandbox is for a walkthrough that takes a whole cluster.
func (term *terminal) startSandbox() {
	term.start(`truce sandbox --write-kubeconfig "$KUBECONFIG"`).await("export KUBECONFIG=")
}

const widget = `{apiVersion: test.example/v1, kind: Widget, metadata: {name: w}, spec: {color: red}}`

func deployment(name string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + name + `}, spec: {replicas: 1,
  selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}}}`
}

func (term *terminal) object(manifest string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	term.must(yaml.Unmarshal([]byte(manifest), obj))
	return obj
}

func (term *terminal) create(manager, manifest string) *unstructured.Unstructured {
	term.Helper()
	obj := term.object(manifest)
	term.must(term.client.Create(term.Context(), obj, client.FieldOwner(manager)))
	return obj
}

// patch leaves obj as it was, and so stale.
func (term *terminal) patch(manager string, obj *unstructured.Unstructured, patch string) {
	term.Helper()
	term.must(term.client.Patch(term.Context(), obj.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(manager)))
}

// awaitField waits until the stored object has a value at a gjson path.
func (term *terminal) awaitField(manifest, path, want string) {
	term.Helper()
	obj := term.object(manifest)
	term.eventually(func() error {
		term.must(term.client.Get(term.Context(), client.ObjectKeyFromObject(obj), obj))
		data, err := obj.MarshalJSON()
		if err == nil && gjson.GetBytes(data, path).String() != want {
			err = fmt.Errorf("%s is not %s: %s", path, want, data)
		}
		return err
	})
}

func (term *terminal) awaitCondition(manifest, condition string) {
	term.Helper()
	term.awaitField(manifest, `status.conditions.#(type=="`+condition+`").status`, "True")
}
