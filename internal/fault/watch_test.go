package fault

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/controlplane"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWatchesOfARealServer(t *testing.T) {
	log.SetLogger(logr.Discard())
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Flags: []string{"--feature-gates=WatchList=true"}, Progress: os.Stderr})
	must(t, err)
	defer func() { must(t, plane.Stop()) }()
	direct := corev1client.NewForConfigOrDie(plane.Config())

	for name, test := range map[string]struct {
		contentType string
		watchList   bool
	}{
		"json":                {runtime.ContentTypeJSON, false},
		"json-watch-list":     {runtime.ContentTypeJSON, true},
		"protobuf":            {runtime.ContentTypeProtobuf, false},
		"protobuf-watch-list": {runtime.ContentTypeProtobuf, true},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := direct.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			must(t, err)
			// Large enough to arrive in parts, and made to look like the end of a list.
			data := map[string]string{"a": strings.Repeat("}\n", 200_000), "b": "BOOKMARK " + metav1.InitialEventsAnnotationKey}
			create := func(object string) string {
				cm, err := direct.ConfigMaps(name).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: object}, Data: data}, metav1.CreateOptions{})
				must(t, err)
				return cm.ResourceVersion
			}

			var in Injector
			cfg := in.Config(plane.Config())
			cfg.ContentType = test.contentType
			var events <-chan watch.Event
			open := func(opts metav1.ListOptions) {
				w, err := corev1client.NewForConfigOrDie(cfg).ConfigMaps(name).Watch(ctx, opts)
				must(t, err)
				t.Cleanup(w.Stop)
				events = w.ResultChan()
			}
			expectAdded := func(object string) {
				t.Helper()
				e := <-events
				for e.Type == watch.Bookmark {
					e = <-events
				}
				if cm, ok := e.Object.(*corev1.ConfigMap); !ok || cm.Name != object || cm.Data["a"] != data["a"] {
					t.Fatalf("got %s %.200v, want all of %s", e.Type, e.Object, object)
				}
			}
			expectPending := func(n int) {
				t.Helper()
				must(t, wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) { return in.Pending("") == n, nil }))
			}

			in.Hold("configmaps")
			create("initial-1")
			version := create("initial-2")
			if test.watchList {
				open(metav1.ListOptions{SendInitialEvents: ptr.To(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
				expectAdded("initial-1")
				expectAdded("initial-2")
			} else {
				open(metav1.ListOptions{ResourceVersion: version})
			}
			must(t, in.AwaitWatch(ctx, "configmaps"))

			version = create("stepped")
			create("held")
			expectPending(2)
			in.Step("configmaps", 1)
			expectAdded("stepped")
			expectPending(1)

			if in.Expire("secrets") != 0 || in.Expire("configmaps") != 1 {
				t.Error("Expire did not end exactly the watch of its resource")
			}
			e := <-events
			for e.Type == watch.Bookmark {
				e = <-events
			}
			if !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
				t.Fatalf("got %s %.200v, want 410", e.Type, e.Object)
			}

			open(metav1.ListOptions{ResourceVersion: version})
			expectPending(1)
			in.Release("configmaps")
			expectAdded("held")
			in.Cut("configmaps")
			if e, ok := <-events; ok || ctx.Err() != nil {
				t.Errorf("a cut watch went on: %v", e.Type)
			}
		})
	}
}
