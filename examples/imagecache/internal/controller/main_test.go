package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	registryserver "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
	"github.com/truce-k8s/truce/examples/imagecache/internal/registry"
	"github.com/truce-k8s/truce/trucetest"
)

var cluster = &trucetest.Cluster{Scheme: NewScheme(), CRDPaths: []string{"../../config/crd/bases"}}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	defer cluster.Stop()
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A server is a registry on loopback.
type server struct {
	host string
	// guard, if set, may answer a request in the registry's place.
	guard atomic.Pointer[func(http.ResponseWriter, *http.Request) (answered bool)]
	// pushes counts the manifests stored under a tag.
	pushes atomic.Int32
}

func newServer(t testing.TB) *server {
	s, handler := &server{}, registryserver.New(registryserver.Logger(log.New(io.Discard, "", 0)))
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if guard := s.guard.Load(); guard != nil && (*guard)(w, r) {
			return
		}
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/manifests/latest") {
			s.pushes.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(listening.Close)
	s.host = listening.Listener.Addr().String()
	return s
}

// A world is an Env under the operator's generated role, with two registries.
// CachedImages belong to no namespace, so there is one world at a time.
type world struct {
	*trucetest.Env
	t             testing.TB
	source, cache *server
	options       Options
	// unplugged makes connections to the source fail.
	unplugged atomic.Bool
}

func newWorld(t testing.TB, env *trucetest.Env) *world {
	text, err := os.ReadFile("../../config/rbac/role.yaml")
	must(t, err)
	var role rbacv1.ClusterRole
	must(t, yaml.Unmarshal(text, &role))
	env.Timeout, env.Patience, env.QuietPeriod = 2*time.Minute, 30*time.Second, 300*time.Millisecond
	w := &world{Env: env.AsClusterRole(role.Rules...), t: t, source: newServer(t), cache: newServer(t)}

	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != w.cache.host && (address != w.source.host || w.unplugged.Load()) {
			return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("no route in this test")}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	destination, err := name.NewRegistry(w.cache.host)
	must(t, err)
	w.options = Options{
		Cache:       &registry.Cache{Registry: destination, Keychain: authn.NewMultiKeychain(), Transport: transport},
		ExpiryDelay: time.Hour, SyncInterval: time.Hour, RetryDelay: 50 * time.Millisecond,
	}
	t.Cleanup(func() {
		ctx := context.Background()
		var images v1alpha1.CachedImageList
		must(t, w.Client.List(ctx, &images))
		for _, image := range images.Items {
			must(t, client.IgnoreNotFound(w.Client.Patch(ctx, &image, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
		}
		must(t, errors.Join(w.Client.DeleteAllOf(ctx, &v1alpha1.CachedImage{}), w.Client.DeleteAllOf(ctx, &v1alpha1.Repository{})))
	})
	return w
}

func (w *world) start() {
	mgr, err := truce.NewManager(w.Config, w.ManagerOptions())
	must(w.t, err)
	must(w.t, Setup(w.t.Context(), mgr, w.options))
	w.Start(mgr)
}

// startWithOptions is start with SkipUnchanged, and an EchoFilter on each controller.
func (w *world) startWithOptions() {
	mgr, err := truce.NewManager(w.Config, w.ManagerOptions(), truce.SkipUnchanged())
	must(w.t, err)
	w.startOn(mgr, func(b *ctrl.Builder, r reconcile.Reconciler) error {
		echo := truce.NewEchoFilter()
		return b.WithEventFilter(echo).Complete(echo.Reconciler(r))
	})
}

// startStock runs the same reconcilers on controller-runtime's own manager, unwrapped.
func (w *world) startStock() { w.startOn(w.NewManager(), (*ctrl.Builder).Complete) }

func (w *world) startOn(mgr ctrl.Manager, complete func(*ctrl.Builder, reconcile.Reconciler) error) {
	must(w.t, addIndexes(w.t.Context(), mgr.GetFieldIndexer(), w.options))
	pods, repositories := &PodReconciler{mgr.GetClient(), w.options}, &RepositoryReconciler{mgr.GetClient()}
	images := &CachedImageReconciler{mgr.GetClient(), w.options, mgr.GetAPIReader(), mgr.GetEventRecorder("image-cache")}
	must(w.t, errors.Join(complete(pods.watches(mgr), pods), complete(images.watches(mgr), images), complete(repositories.watches(mgr), repositories)))
	w.Start(mgr)
}

// publish puts a new image of two platforms in the source registry.
func (w *world) publish(path string) (source, digest string) {
	index, err := random.Index(64, 1, 2)
	must(w.t, err)
	ref, err := name.ParseReference(w.source.host + "/" + path)
	must(w.t, err)
	must(w.t, remote.WriteIndex(ref, index, remote.WithTransport(w.options.Cache.Transport)))
	hash, err := index.Digest()
	must(w.t, err)
	return ref.String(), hash.String()
}

func (w *world) pod(name string, images ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: name}}
	for i, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Image: image})
	}
	return pod
}

func imageOf(source string) *v1alpha1.CachedImage {
	return &v1alpha1.CachedImage{ObjectMeta: metav1.ObjectMeta{Name: objectName(canonical(source))}}
}

// is checks the stored CachedImage of source.
func (w *world) is(source string, holds func(*v1alpha1.CachedImage) bool) error {
	image := imageOf(source)
	if err := w.Client.Get(w.t.Context(), client.ObjectKeyFromObject(image), image); err != nil || holds(image) {
		return err
	}
	return fmt.Errorf("unexpected state: %+v, %+v", image.Spec, image.Status)
}

// isCopied checks the status, and the cache registry itself.
func (w *world) isCopied(source, digest string) error {
	if got, err := w.options.Cache.Digest(w.t.Context(), imageOf(source).Name); got != digest {
		return errors.Join(err, fmt.Errorf("the copy of %s is %q, want %s", source, got, digest), w.is(source, func(*v1alpha1.CachedImage) bool { return false }))
	}
	return w.is(source, func(i *v1alpha1.CachedImage) bool {
		return i.Status.Phase == v1alpha1.PhaseReady && i.Status.Digest == digest && i.Status.UpToDate && i.Status.Failures == 0
	})
}

// isRetried checks that a failure has recurred, and is explained in status.
func (w *world) isRetried(source, reason, text string) error {
	return w.is(source, func(i *v1alpha1.CachedImage) bool {
		return i.Status.Failures > 1 && i.Status.Conditions[0].Reason == reason && strings.Contains(i.Status.Conditions[0].Message, text)
	})
}

func (w *world) lacksManifest(source, digest string) error {
	if _, err := remote.Head(w.options.Cache.Reference(imageOf(source).Name).Digest(digest), remote.WithTransport(w.options.Cache.Transport)); err == nil {
		return fmt.Errorf("manifest %s of %s is left", digest, source)
	}
	return nil
}

func (w *world) isGone(source, digest string) error {
	if err := w.is(source, func(*v1alpha1.CachedImage) bool { return false }); !apierrors.IsNotFound(err) {
		return err
	}
	if tagged, err := w.options.Cache.Digest(w.t.Context(), imageOf(source).Name); err != nil || tagged != "" {
		return errors.Join(err, fmt.Errorf("the copy of %s is left", source))
	}
	return w.lacksManifest(source, digest)
}

func (w *world) noErrors() {
	w.t.Helper()
	if errs := w.Errors(); len(errs) > 0 {
		w.t.Errorf("the operator logged errors:\n%v", errors.Join(errs...))
	}
}
