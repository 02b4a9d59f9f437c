package truce_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/randfill"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/seedtest"
	"github.com/truce-k8s/truce/trucetest"
)

// The server stores strings that are not UTF-8. Protobuf carries them, and JSON does not.
const latin1 = "caf\xe9"

func TestBytesThatAreNotUTF8Survive(t *testing.T) {
	t.Parallel()
	retry := func(o *operator, cm *corev1.ConfigMap) error {
		o.Eventually(func() error {
			must(o.t, o.c.Get(o.t.Context(), o.key("m"), cm))
			cm.Data["a"] = "2"
			return o.c.Update(o.t.Context(), cm)
		})
		return nil
	}
	tests := map[string]struct {
		options []truce.Option
		write   func(o *operator, cm *corev1.ConfigMap) error
	}{
		"a merge":                 {write: retry},
		"a retry after a refusal": {[]truce.Option{truce.ObserveOnly()}, retry},
		"Mutate": {write: func(o *operator, cm *corev1.ConfigMap) error {
			return truce.Mutate(o.t.Context(), o.c, cm, func(cm *corev1.ConfigMap) error { cm.Data["a"] = "2"; return nil })
		}},
		"an update after an answer in JSON": {write: func(o *operator, cm *corev1.ConfigMap) error {
			must(o.t, truce.Apply(o.t.Context(), o.c, &corev1.ConfigMap{ObjectMeta: o.meta("m"), Data: map[string]string{"b": "1"}}, client.FieldOwner("applier")))
			return retry(o, cm)
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := startWith(t, func(options *manager.Options) { options.Client.Cache = &client.CacheOptions{Unstructured: true} }, append(tt.options, merging)...)
			cm, view := &corev1.ConfigMap{ObjectMeta: o.meta("m"), Data: map[string]string{"old": latin1}}, &unstructured.Unstructured{}
			view.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
			o.Create(cm)
			o.freeze("configmaps", cm, view)
			must(t, trucetest.Edit(o.Env, cm, func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"a": "b"} }))
			must(t, tt.write(o, cm))
			equal(t, "the caller's copy", cm.Data["old"], latin1)
			must(t, o.Client.Get(t.Context(), o.key("m"), cm))
			equal(t, "the stored data", cm.Data["old"]+cm.Data["a"], latin1+"2")
		})
	}
}

// oneObject serves an object in either encoding, and checks only its version. A real server
// would reject random content.
type oneObject struct {
	t      *testing.T
	stored client.Object
}

func (s *oneObject) RoundTrip(req *http.Request) (*http.Response, error) {
	code, answer := http.StatusOK, runtime.Object(s.stored)
	if req.Method == http.MethodPut {
		data, err := io.ReadAll(req.Body)
		must(s.t, err)
		decoded, _, err := builtin.Codecs.UniversalDeserializer().Decode(data, nil, nil)
		must(s.t, err)
		if sent := decoded.(client.Object); sent.GetResourceVersion() == s.stored.GetResourceVersion() {
			s.stored, answer = sent, sent
		} else {
			status := apierrors.NewConflict(schema.GroupResource{}, "a", fmt.Errorf("%s", modified)).Status()
			status.APIVersion, status.Kind = "v1", "Status"
			code, answer = http.StatusConflict, &status
		}
	}
	mediaType, _, _ := strings.Cut(req.Header.Get("Accept"), ",")
	data := encode(s.t, mediaType, answer)
	return &http.Response{StatusCode: code, Request: req, Header: http.Header{"Content-Type": {mediaType}}, Body: io.NopCloser(bytes.NewReader(data))}, nil
}

func encode(t *testing.T, mediaType string, obj runtime.Object) []byte {
	info, _ := runtime.SerializerInfoForMediaType(builtin.Codecs.SupportedMediaTypes(), mediaType)
	data, err := runtime.Encode(info.Serializer, obj)
	must(t, err)
	return data
}

func TestARivalsLabelIsTheOnlyDifferenceInEveryBuiltInKind(t *testing.T) {
	t.Parallel()
	mapper := meta.NewDefaultRESTMapper(nil)
	var kinds []schema.GroupVersionKind
	for kind := range maps.Keys(builtin.Scheme.AllKnownTypes()) {
		blank, _ := builtin.Scheme.New(kind)
		if _, isObject := blank.(client.Object); isObject {
			kinds = append(kinds, kind)
			mapper.Add(kind, meta.RESTScopeRoot)
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	var objs []client.Object
	for _, kind := range kinds {
		obj := &untyped{}
		obj.SetGroupVersionKind(kind)
		objs = append(objs, obj)
	}
	equal(t, "there are many kinds", len(kinds) > 100, true)

	for _, mediaType := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON} {
		filler := randfill.NewWithSeed(int64(seedtest.Seed())).NilChance(0.3).NumElements(0, 2).Funcs(
			func(s *string, c randfill.Continue) { *s = []string{"", "a", latin1}[c.Intn(3)] },
			func(q *resource.Quantity, c randfill.Continue) {
				*q = *resource.NewQuantity(c.Int63n(9), resource.DecimalSI)
			},
			func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.FromInt32(c.Int31()) },
			func(at *metav1.Time, c randfill.Continue) { *at = metav1.Unix(1+c.Int63n(1e9), 0) },
			func(at *metav1.MicroTime, c randfill.Continue) { at.Time = metav1.Unix(1+c.Int63n(1e9), 0).Time },
			func(raw *runtime.RawExtension, _ randfill.Continue) { raw.Raw = []byte(`{"a":1}`) },
			func(m *metav1.ObjectMeta, c randfill.Continue) { c.Fill(&m.Annotations) },
		)
		server := &oneObject{t: t}
		mgr, err := truce.NewManager(&rest.Config{Host: "http://127.0.0.1:1", Transport: server, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: mediaType}}, manager.Options{
			Metrics:        metricsserver.Options{BindAddress: "0"},
			MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		}, truce.MergeFor(objs...))
		must(t, err)
		for i, kind := range slices.Repeat(kinds, 2) {
			blank := func() client.Object { obj, _ := builtin.Scheme.New(kind); return obj.(client.Object) }
			server.stored = blank()
			filler.Fill(server.stored)
			server.stored.GetObjectKind().SetGroupVersionKind(kind)
			server.stored.SetName(fmt.Sprint("a", i))
			server.stored.SetResourceVersion("1")
			ours := blank()
			must(t, mgr.GetAPIReader().Get(t.Context(), client.ObjectKeyFromObject(server.stored), ours))

			server.stored.SetLabels(map[string]string{"rival": "yes"})
			server.stored.SetResourceVersion("2")
			ours.SetFinalizers([]string{"example.com/a"})
			equal(t, kind.String(), refused(t, mgr.GetClient().Update(t.Context(), ours, truce.Strict), "strict").Theirs, []string{"metadata.labels[rival]"})

			want := ours.DeepCopyObject().(client.Object)
			want.SetLabels(server.stored.GetLabels())
			want.SetResourceVersion("2")
			want.GetObjectKind().SetGroupVersionKind(kind)
			if err := mgr.GetClient().Update(t.Context(), ours); err != nil || !equality.Semantic.DeepEqual(server.stored, want) {
				t.Fatalf("%s in %s: got %v and\n%+v, want\n%+v", kind, mediaType, err, server.stored, want)
			}
		}
	}
}

type (
	embedsValue   struct{ unstructured.Unstructured }
	embedsPointer struct{ *unstructured.Unstructured }
)

func TestTypesThatEmbedUnstructured(t *testing.T) {
	t.Parallel()
	for name, obj := range map[string]client.Object{"by value": &embedsValue{*untypedWidget()}, "by pointer": &embedsPointer{untypedWidget()}} {
		t.Run(name, func(t *testing.T) {
			o := start(t, merging)
			o.Create(o.widget("w"))
			must(t, o.c.Get(t.Context(), o.key("w"), obj))
			o.rival(o.widget("w"), label("a", "b"))
			obj.SetFinalizers([]string{"example.com/a"})
			must(t, o.c.Update(t.Context(), obj))
			must(t, truce.SetCondition(t.Context(), o.c, obj, condition("A", "True")))
			must(t, truce.Mutate(t.Context(), o.c, obj, func(current client.Object) error {
				current.SetAnnotations(map[string]string{"type": fmt.Sprintf("%T", current)})
				return nil
			}))
			stored := o.stored("w")
			equal(t, "the widget", fmt.Sprint(stored.Labels, stored.Finalizers, conditionTypes(stored), stored.Annotations), fmt.Sprintf("map[a:b] [example.com/a] [A] map[type:%T]", obj))
			equal(t, "the caller's version", obj.GetResourceVersion(), stored.ResourceVersion)
		})
	}
}

func TestACopyThatSharesMemoryWithTheCacheIsNoBase(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) { options.Cache.DefaultUnsafeDisableDeepCopy = ptr.To(true) }, merging)
	w := o.frozenWidget(label("tier", "old"))
	o.rivalStatus(w, increment)
	w.Labels["tier"] = "new"
	refused(t, o.update(w, color("blue")), "writes-labels")
}
