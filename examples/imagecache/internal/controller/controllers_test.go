package controller

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/truce-k8s/truce/examples/imagecache/api/v1alpha1"
	"github.com/truce-k8s/truce/trucetest"
)

func TestUnusedImagesExpire(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	w.options.ExpiryDelay = time.Second
	source, digest := w.publish("app:v1")
	// The same manifest by its digest: deleting one copy must spare the other.
	twin := w.source.host + "/app@" + digest
	pod := w.pod("p", source, twin)
	w.Create(pod)
	w.start()
	w.Converges(func() error { return errors.Join(w.isCopied(source, digest), w.isCopied(twin, digest)) })

	must(t, trucetest.Edit(w.Env, imageOf(twin), func(i *v1alpha1.CachedImage) { i.Spec.Retain = true }))
	w.cache.guard.Store(new(func(answer http.ResponseWriter, _ *http.Request) bool {
		answer.WriteHeader(http.StatusServiceUnavailable)
		return true
	}))
	must(t, w.Client.Delete(t.Context(), pod))
	w.Eventually(func() error { return w.isRetried(source, "CleanupFailed", "503") })
	w.cache.guard.Store(nil)
	w.Converges(func() error {
		return errors.Join(w.isGone(source, digest), w.isCopied(twin, digest),
			w.is(twin, func(i *v1alpha1.CachedImage) bool { return i.Status.UsedBy.Count == 0 && i.Spec.ExpiresAt == nil }))
	})
	w.noErrors()
}

func TestRetainBeatsAnExpiryUnderWay(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	w.options.ExpiryDelay = 0
	source, digest := w.publish("app:v1")
	image := imageOf(source)
	image.Spec.SourceImage = source
	w.Create(image)
	w.Before(trucetest.Match{Verbs: trucetest.Delete, Resource: "cachedimages"}, func() error {
		return trucetest.Edit(w.Env, image, func(i *v1alpha1.CachedImage) { i.Spec.Retain = true })
	})
	w.start()
	w.Converges(func() error { return w.isCopied(source, digest) })
	w.noErrors()
}

func TestADeletedImageInUseComesBack(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	source, digest := w.publish("app:v1")
	w.Create(w.pod("p", source))
	w.start()
	w.Converges(func() error { return w.isCopied(source, digest) })
	must(t, w.Client.Delete(t.Context(), imageOf(source)))
	w.Converges(func() error { return w.isCopied(source, digest) })
	if pushes := w.cache.pushes.Load(); pushes != 2 {
		t.Errorf("%d copies were made, want 2", pushes)
	}
	w.noErrors()
}

func TestASlowCopyLandsDespiteAnEdit(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	source, digest := w.publish("app:v1")
	edit := sync.OnceValue(func() error {
		return trucetest.Edit(w.Env, imageOf(source), func(i *v1alpha1.CachedImage) { i.Spec.Retain = true })
	})
	w.cache.guard.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut {
			_ = edit() // Checked below.
		}
		return false
	}))
	w.Create(w.pod("p", source))
	w.start()
	w.Converges(func() error {
		return errors.Join(w.isCopied(source, digest), w.is(source, func(i *v1alpha1.CachedImage) bool { return i.Spec.Retain && i.Status.LastSuccessfulPull != nil }))
	})
	must(t, edit())
	w.noErrors()
}

func TestFailuresShowInStatusAndAreRetried(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	source, digest := w.publish("app:v1")
	bad, missing := w.source.host+"/UPPER:case", w.source.host+"/late:v1"
	w.unplugged.Store(true)
	w.Create(w.pod("p", source, bad, missing))
	w.start()
	w.Eventually(func() error {
		return errors.Join(w.isRetried(source, "SourceUnavailable", "unreachable"), w.isRetried(bad, "InvalidReference", "must be lowercase"))
	})
	w.unplugged.Store(false)
	w.Eventually(func() error {
		return errors.Join(w.isCopied(source, digest), w.isRetried(missing, "SourceUnavailable", "404"))
	})
	w.noErrors()
}

func TestPullSecrets(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	ofPod, podDigest := w.publish("pod/app:v1")
	ofAccount, accountDigest := w.publish("account/app:v1")
	denied, _ := w.publish("denied/app:v1")
	w.source.guard.Store(new(func(answer http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		if password == "hunter2" {
			return false
		}
		answer.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(answer, "wrong password "+password, http.StatusUnauthorized)
		return true
	}))
	secret := func(name, scope, password string) *corev1.Secret {
		config := fmt.Sprintf(`{"auths": {"%s/%s": {"username": "u", "password": %q}}}`, w.source.host, scope, password)
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeDockerConfigJson, StringData: map[string]string{corev1.DockerConfigJsonKey: config}}
	}
	pod := w.pod("p", ofPod, ofAccount, denied)
	pod.Spec.ServiceAccountName = "puller"
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "absent"}, {Name: "wrong"}, {Name: "pod"}}
	w.Create(secret("wrong", "", "hunter1"), secret("pod", "pod", "hunter2"), secret("account", "account", "hunter2"),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "puller"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "account"}}}, pod)
	w.start()
	w.Eventually(func() error {
		return errors.Join(w.isCopied(ofPod, podDigest), w.isCopied(ofAccount, accountDigest),
			w.isRetried(denied, "SourceUnavailable", "(1 credentials tried): the registry answered 401 Unauthorized\nsecrets \"absent\" not found"))
	})
	must(t, w.is(denied, func(i *v1alpha1.CachedImage) bool { return !strings.Contains(fmt.Sprint(i.Status), "hunter") }))
	w.noErrors()
}

func TestARepositoryUpdatesTheImagesThatMatch(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	moving, old := w.publish("app:stable")
	pinned, pinnedDigest := w.publish("app:v1")
	w.Create(w.pod("p", moving, pinned))
	w.start()
	w.Converges(func() error { return errors.Join(w.isCopied(moving, old), w.isCopied(pinned, pinnedDigest)) })

	_, fresh := w.publish("app:stable")
	w.publish("app:v1")
	repository := &v1alpha1.Repository{ObjectMeta: metav1.ObjectMeta{Name: objectName(w.source.host + "/app")}}
	must(t, trucetest.Edit(w.Env, repository, func(r *v1alpha1.Repository) {
		r.Spec.UpdateInterval, r.Spec.UpdateFilters = &metav1.Duration{Duration: time.Hour}, []string{":stable$"}
	}))
	w.Converges(func() error {
		return errors.Join(w.isCopied(moving, fresh), w.lacksManifest(moving, old), w.isCopied(pinned, pinnedDigest),
			w.is(moving, func(i *v1alpha1.CachedImage) bool { return len(i.Annotations) == 0 }))
	})
	w.noErrors()
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	seen := map[string]string{}
	for _, image := range []string{"a/b-c", "a-b/c", "a/b:c", "a/b:C", "a/b_c", "h:1/a", "h-1/a", "!!", "??", "é", strings.Repeat("a/", 200) + "x", strings.Repeat("a/", 200) + "y"} {
		name := objectName(canonical(image))
		if _, err := reference.WithName("cache/" + name); err != nil || len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > 128 {
			t.Errorf("%q has the invalid name %q", image, name)
		}
		if other, taken := seen[name]; taken {
			t.Errorf("%q and %q share a name", image, other)
		}
		seen[name] = image
	}
}

func TestImagesOfAPod(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Image: "nginx"}},
		Containers:     []corev1.Container{{Image: "index.docker.io/library/nginx:latest"}, {Image: "local", ImagePullPolicy: corev1.PullNever}, {Image: "debug"}},
	}}
	if got := (Options{Ignore: regexp.MustCompile("debug")}).imagesOf(pod); !slices.Equal(got, []string{"docker.io/library/nginx:latest"}) {
		t.Errorf("got %q", got)
	}
}
