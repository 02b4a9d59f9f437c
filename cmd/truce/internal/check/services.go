package check

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

var apiServiceKind = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}

// diallingKinds can make the API server dial a Service. Nothing runs behind one here.
var diallingKinds = map[string]schema.GroupKind{
	"customresourcedefinitions.apiextensions.k8s.io":               crdKind,
	"apiservices.apiregistration.k8s.io":                           apiServiceKind,
	"mutatingwebhookconfigurations.admissionregistration.k8s.io":   {Group: "admissionregistration.k8s.io", Kind: "MutatingWebhookConfiguration"},
	"validatingwebhookconfigurations.admissionregistration.k8s.io": {Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration"},
}

// leaveOutServices removes, from an object or a merge patch, whatever names a Service for the API
// server to dial, and calls note for each. It returns false if the whole object must be left out.
func leaveOutServices(kind schema.GroupKind, content object.Map, note func(string)) (keep bool) {
	has := func(fields any, path ...string) bool {
		within, _ := fields.(object.Map)
		value, _, _ := unstructured.NestedFieldNoCopy(within, path...)
		return value != nil
	}
	leaveOut := func(what string) {
		name, _, _ := unstructured.NestedString(content, "metadata", "name")
		note(fmt.Sprintf("Left out %s%s %s: it names a Service, and nothing runs behind one here.", what, kind.Kind, name))
	}
	switch webhooks, _ := content["webhooks"].([]any); {
	case kind == apiServiceKind && has(content, "spec", "service"):
		leaveOut("")
		return false
	case kind == crdKind && has(content, "spec", "conversion", "webhook", "clientConfig", "service"):
		leaveOut("the conversion webhook of ")
		_ = unstructured.SetNestedField(content, object.Map{"strategy": "None"}, "spec", "conversion") // has found spec to be a map.
	case kind.Group == "admissionregistration.k8s.io" && len(webhooks) > 0:
		content["webhooks"] = slices.DeleteFunc(webhooks, func(webhook any) bool {
			dials := has(webhook, "clientConfig", "service")
			if dials {
				leaveOut("a webhook of ")
			}
			return dials
		})
	}
	return true
}

// A serviceFilter is a transport that applies [leaveOutServices] to the command's writes.
type serviceFilter struct {
	next http.RoundTripper
	note func(string)
}

func (f serviceFilter) RoundTrip(req *http.Request) (*http.Response, error) {
	target, _ := wire.Parse(req)
	kind, dials := diallingKinds[target.Resource.GroupResource().String()]
	if !dials || target.Subresource != "" || !slices.Contains([]wire.Verb{wire.Create, wire.Update, wire.Patch}, target.Verb) {
		return f.next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	var data []byte
	if req.Body != nil {
		data, _ = io.ReadAll(req.Body) // The proxy holds it in memory.
	}
	contentType := req.Header.Get("Content-Type")
	if contentType == string(types.JSONPatchType) {
		return f.jsonPatch(req, kind, data)
	}
	body := wire.ParseBody(contentType, data)
	if body.Protobuf && kind == apiServiceKind {
		// This build has no Go type to read it with, and all but the server's own name a Service.
		f.note("Left out APIService " + body.Name + ": nothing runs behind a Service here.")
		return pretend(req, contentType, data), nil
	}
	content, err := contentOf(kind, body)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("truce check cannot tell whether this %s names a Service: %v", kind.Kind, err))
	}
	changed := false
	keep := leaveOutServices(kind, content, func(text string) { changed = true; f.note(text) })
	switch {
	case !keep:
		return pretend(req, runtime.ContentTypeJSON, wire.FromContent(content).JSON()), nil
	case changed && target.Verb != wire.Patch:
		req.Header.Set("Content-Type", runtime.ContentTypeJSON)
		fallthrough
	case changed:
		data = wire.FromContent(content).JSON()
	}
	return f.send(req, data)
}

func contentOf(kind schema.GroupKind, body wire.Body) (object.Map, error) {
	if !body.Protobuf || kind != crdKind {
		return body.Content()
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := body.Into(&crd); err != nil {
		return nil, err
	}
	crd.SetGroupVersionKind(body.Kind)
	return object.Normalize(&crd)
}

// jsonPatch applies the patch here, since only its result shows whether it names a Service.
// A patch that does not apply, as it is about a webhook that was left out, changes nothing.
func (f serviceFilter) jsonPatch(req *http.Request, kind schema.GroupKind, data []byte) (*http.Response, error) {
	req.Method = http.MethodGet
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	resp, err := f.send(req, nil)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	defer resp.Body.Close()
	current, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	var content object.Map
	if patch, err := jsonpatch.DecodePatch(data); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	} else if patched, err := patch.Apply(current); err != nil || json.Unmarshal(patched, &content) != nil || !leaveOutServices(kind, content, f.note) {
		return pretend(req, runtime.ContentTypeJSON, current), nil
	}
	req = req.Clone(req.Context())
	req.Method = http.MethodPut
	req.Header.Set("Content-Type", runtime.ContentTypeJSON)
	return f.send(req, wire.FromContent(content).JSON())
}

func (f serviceFilter) send(req *http.Request, body []byte) (*http.Response, error) {
	req.Body, req.GetBody, req.ContentLength = nil, nil, int64(len(body))
	if len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
	}
	return f.next.RoundTrip(req)
}

// pretend answers as if body had been stored.
func pretend(req *http.Request, contentType string, body []byte) *http.Response {
	code := http.StatusOK
	if req.Method == http.MethodPost {
		code = http.StatusCreated
	}
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {contentType}}, Request: req,
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}
