package wire

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestParse(t *testing.T) {
	pods := schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	namespaces := schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	deployments := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	for request, want := range map[string]Target{
		"GET /api/v1/pods":                                          {Verb: List, Resource: pods},
		"GET /api/v1/pods?watch=false":                              {Verb: List, Resource: pods},
		"GET /api/v1/namespaces/a/pods?watch=true":                  {Verb: Watch, Resource: pods, Namespace: "a"},
		"GET /api/v1/namespaces/a":                                  {Verb: Get, Resource: namespaces, Name: "a"},
		"PUT /api/v1/namespaces/a/finalize":                         {Verb: Update, Resource: namespaces, Name: "a", Subresource: "finalize"},
		"POST /api/v1/namespaces/api/pods?dryRun=All":               {Verb: Create, Resource: pods, Namespace: "api", DryRun: true},
		"DELETE /api/v1/namespaces/a/pods":                          {Verb: DeleteCollection, Resource: pods, Namespace: "a"},
		"DELETE /api/v1/namespaces/a/pods/apis":                     {Verb: Delete, Resource: pods, Namespace: "a", Name: "apis"},
		"PATCH /apis/apps/v1/namespaces/a/deployments/d/scale":      {Verb: Patch, Resource: deployments, Namespace: "a", Name: "d", Subresource: "scale"},
		"GET /k8s/clusters/c/apis/apps/v1/namespaces/a/deployments": {Verb: List, Resource: deployments, Namespace: "a"},
		"GET /apis/apps/v1":                                         {},
		"GET /api/v1":                                               {},
		"GET /healthz":                                              {},
		"OPTIONS /api/v1/pods":                                      {},
	} {
		method, path, _ := strings.Cut(request, " ")
		got, ok := Parse(httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if diff := cmp.Diff(want, got); diff != "" || ok != (want != Target{}) {
			t.Errorf("%s: ok = %t (-want +got):\n%s", request, ok, diff)
		}
	}
}

func TestParseBelowAServersPrefix(t *testing.T) {
	want := Target{Verb: Get, Resource: schema.GroupVersionResource{Version: "v1", Resource: "pods"}, Namespace: "a", Name: "p"}
	for host, prefix := range map[string]string{
		"localhost:6443":     "",
		"https://localhost/": "",
		"https://localhost/apis/cluster.example.com/v1alpha1/clusters/one/proxy": "/apis/cluster.example.com/v1alpha1/clusters/one/proxy",
		"https://localhost/api/v1/namespaces/b/services/s/proxy/":                "/api/v1/namespaces/b/services/s/proxy",
		"https://localhost//apis/a%20b":                                          "/apis/a%20b",
		"https://localhost/api":                                                  "/api",
	} {
		got, _ := PrefixOf(host).Parse(httptest.NewRequestWithContext(t.Context(), "GET", prefix+"/api/v1/namespaces/a/pods/p", nil))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", host, diff)
		}
		if got, ok := PrefixOf(host).Parse(httptest.NewRequestWithContext(t.Context(), "GET", prefix+"/apis/apps/v1", nil)); ok {
			t.Errorf("%s: discovery is taken for %+v", host, got)
		}
	}
}
