package check

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

type serverFunc func(*http.Request) *http.Response

func (f serverFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req), nil }

func TestNothingThatNamesAServiceReachesTheServer(t *testing.T) {
	t.Parallel()
	crd, err := runtime.Encode(protobuf.NewSerializer(nil, nil), &apiextensionsv1.CustomResourceDefinition{
		TypeMeta: metav1.TypeMeta{APIVersion: crds.GroupVersion().String(), Kind: crdKind.Kind}, ObjectMeta: metav1.ObjectMeta{Name: "kept"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{Conversion: &apiextensionsv1.CustomResourceConversion{
			Webhook: &apiextensionsv1.WebhookConversion{ClientConfig: &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Name: "dialled"}}},
		}},
	})
	must(t, err)
	const (
		webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
		both     = `{"webhooks":[{"name":"a","clientConfig":{"service":{"name":"dialled"}}},{"name":"kept"}]}`
	)
	for name, c := range map[string]struct {
		method, path, contentType, body string
		sends                           bool
	}{
		"a create":      {http.MethodPost, webhooks, "application/json", both, true},
		"a merge patch": {http.MethodPatch, webhooks + "/a", "application/merge-patch+json", both, true},
		"an apply":      {http.MethodPatch, webhooks + "/a", "application/apply-patch+yaml", "webhooks:\n- clientConfig: {service: {name: dialled}}\n- name: kept", true},
		"a JSON patch":  {http.MethodPatch, webhooks + "/a", "application/json-patch+json", `[{"op":"add","path":"/webhooks/-","value":{"clientConfig":{"service":{"name":"dialled"}}}}]`, true},
		"a conversion":  {http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", runtime.ContentTypeProtobuf, string(crd), true},
		"an APIService": {http.MethodPost, "/apis/apiregistration.k8s.io/v1/apiservices", "application/json", `{"spec":{"service":{"name":"dialled"}}}`, false},
	} {
		var sent, noted string
		filter := serviceFilter{note: func(text string) { noted = text }, next: serverFunc(func(req *http.Request) *http.Response {
			if req.Body != nil {
				body, _ := io.ReadAll(req.Body)
				sent += string(body)
			}
			return pretend(req, runtime.ContentTypeJSON, []byte(`{"webhooks":[{"name":"kept"}]}`))
		})}
		req := httptest.NewRequestWithContext(t.Context(), c.method, c.path, strings.NewReader(c.body))
		req.Header.Set("Content-Type", c.contentType)
		resp, err := filter.RoundTrip(req)
		must(t, err)
		must(t, resp.Body.Close())
		if strings.Contains(sent, "dialled") || strings.Contains(sent, "kept") != c.sends || !strings.HasPrefix(noted, "Left out") {
			t.Errorf("%s: sent %q, and noted %q", name, sent, noted)
		}
	}
}
