package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
	"github.com/truce-k8s/truce/examples/internal/finalstate"
	"github.com/truce-k8s/truce/trucetest"
)

// crowd has pods that share five images arrive while the operator runs, with
// every event 50 ms late and rivals on pods and images.
func crowd(w *world, count int, start func()) {
	var sources, digests [5]string
	for i := range sources {
		sources[i], digests[i] = w.publish(fmt.Sprint("app:v", i))
	}
	ctx := w.t.Context()
	podName := func(i int) string { return fmt.Sprintf("p%03d", i) }
	w.Create(w.pod(podName(0), sources[0]))
	retained := imageOf(sources[1])
	retained.Spec.SourceImage = sources[1]
	w.Create(retained)

	w.Events("").Lag(50 * time.Millisecond)
	w.Rival("deletes a pod", func() error { return w.Client.Delete(ctx, w.pod(podName(0))) })
	w.Rival("retains an image", func() error {
		return trucetest.Edit(w.Env, retained, func(i *v1alpha1.CachedImage) { i.Spec.Retain = true })
	})
	w.Rival("labels an image", func() error {
		return trucetest.Edit(w.Env, retained, func(i *v1alpha1.CachedImage) { metav1.SetMetaDataLabel(&i.ObjectMeta, "scanned", "yes") })
	})
	start()
	var (
		arrivals errgroup.Group
		want     [5][]v1alpha1.PodReference
	)
	arrivals.SetLimit(4)
	for i := 1; i <= count; i++ {
		want[i%5] = append(want[i%5], v1alpha1.PodReference{NamespacedName: w.Namespace + "/" + podName(i)})
		arrivals.Go(func() error { return w.Client.Create(ctx, w.pod(podName(i), sources[i%5])) })
	}
	must(w.t, arrivals.Wait())

	w.Converges(func() error {
		errs := []error{w.is(sources[1], func(i *v1alpha1.CachedImage) bool { return i.Spec.Retain && i.Labels["scanned"] == "yes" })}
		for i, source := range sources {
			errs = append(errs, w.isCopied(source, digests[i]), w.is(source, func(image *v1alpha1.CachedImage) bool {
				return image.Status.UsedBy.Count == count/5 && slices.Equal(image.Status.UsedBy.Pods, want[i]) && image.Spec.ExpiresAt == nil
			}))
		}
		var repository v1alpha1.Repository
		errs = append(errs, w.Client.Get(ctx, client.ObjectKey{Name: objectName(w.source.host + "/app")}, &repository))
		if repository.Status.Images != 5 || repository.Status.Phase != v1alpha1.PhaseReady {
			errs = append(errs, fmt.Errorf("the Repository has %+v", repository.Status))
		}
		return errors.Join(errs...)
	})
	if pushes := w.cache.pushes.Load(); pushes != 5 {
		w.t.Errorf("%d copies were made, want 5", pushes)
	}
}

func TestTwoHundredPodsLogNoError(t *testing.T) {
	cluster.Explore(t, trucetest.Exploration{Schedules: 3, Parallel: 1, LagOnly: true}, func(t testing.TB, env *trucetest.Env) {
		w := newWorld(t, env)
		crowd(w, 200, w.start)
		w.noErrors()
	})
}

func TestTwoHundredPodsOnTheStockManager(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	crowd(w, 200, w.startStock)
	conflicts := slices.DeleteFunc(w.Errors(), func(err error) bool { return !apierrors.IsConflict(err) })
	t.Logf("the stock manager logged %d errors; conflicts: %d", len(w.Errors()), len(conflicts))
	if len(conflicts) == 0 {
		t.Error("no conflict, so the scenario shows nothing about Truce")
	}
}

// spoil adds rivals that undo the operator's own writes. Only their events tell it to make those again.
func spoil(w *world) {
	image := imageOf(w.source.host + "/app:v1")
	w.Rival("removes a finalizer", func() error {
		return trucetest.Edit(w.Env, image, func(i *v1alpha1.CachedImage) { i.Finalizers = nil })
	})
	w.Rival("miscounts a Repository", func() error {
		repository := &v1alpha1.Repository{ObjectMeta: metav1.ObjectMeta{Name: objectName(w.source.host + "/app")}}
		return client.IgnoreNotFound(trucetest.EditStatus(w.Env, repository, func(r *v1alpha1.Repository) { r.Status.Images = 99 }))
	})
}

func (w *world) endsAs(reference *finalstate.Reference) {
	var (
		images       v1alpha1.CachedImageList
		repositories v1alpha1.RepositoryList
	)
	must(w.t, errors.Join(w.Client.List(w.t.Context(), &images), w.Client.List(w.t.Context(), &repositories)))
	// Names and digests come from the registries' ports and from random content.
	names := []string{w.Namespace, "NAMESPACE", w.source.host, "SOURCE", w.cache.host, "CACHE", objectName(w.source.host + "/app"), "REPOSITORY"}
	for _, image := range images.Items {
		names = slices.Insert(names, 0, image.Name, "IMAGE", image.Status.Digest, "DIGEST")
	}
	reference.Check(w.t, strings.NewReplacer(names...), &images, &repositories)
}

func TestImagesEndAlikeUnderFailedRequests(t *testing.T) {
	reference := &finalstate.Reference{Ignore: []string{"lastSync", "lastSuccessfulPull", "lastSeenUpstream", "nextSync", "lastUpdate"}}
	for _, mode := range []struct {
		name  string
		start func(*world)
	}{{"without options", (*world).start}, {"with SkipUnchanged and EchoFilter", (*world).startWithOptions}} {
		t.Run(mode.name, func(t *testing.T) {
			cluster.Explore(t, trucetest.Exploration{Schedules: 3, Parallel: 1}, func(t testing.TB, env *trucetest.Env) {
				w := newWorld(t, env)
				crowd(w, 5, func() {
					spoil(w)
					mode.start(w)
				})
				w.endsAs(reference)
			})
		})
	}
}
