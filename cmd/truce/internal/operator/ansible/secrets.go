package ansible

import (
	"bytes"
	"net/http"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/wire"
)

var secretsResource = schema.GroupResource{Resource: "secrets"}

// givenSecrets returns the secrets that a run has before its first request.
func givenSecrets(cr *unstructured.Unstructured, p play) *redact.Secrets {
	s := &redact.Secrets{}
	s.Allow(cr.GetName(), cr.GetNamespace())
	s.Add(operator.OwnCredentials()...)
	s.Add(p.credentials...)
	s.Learn(cr.Object)
	spec, _ := cr.Object["spec"].(map[string]any)
	s.Add(redact.Credentials(spec)...)
	return s
}

// learnSecrets is middleware that adds the values of the Secrets that the run sends or reads.
func (a *access) learnSecrets(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
	if req.Stream || req.Verb == "" || req.Verb == wire.Watch {
		return next(req)
	}
	isSecret := req.Resource.GroupResource() == secretsResource
	learn := func(contentType string, data []byte, isList bool) {
		if !isSecret && req.Subresource != "token" && !bytes.Contains(data, []byte("Secret")) {
			return
		}
		objects := []wire.Body{wire.ParseBody(contentType, data)}
		if isList {
			objects = objects[0].Items()
		}
		for _, object := range objects {
			content, _ := object.Content() // What does not parse has nothing to learn.
			if token, _, _ := unstructured.NestedString(content, "status", "token"); req.Subresource == "token" {
				a.secrets.Add(token)
			} else if isSecret {
				a.secrets.LearnSecret(content)
			} else {
				a.secrets.Learn(content)
			}
		}
	}
	learn(req.HTTP.Header.Get("Content-Type"), req.Body, false)
	resp, err := next(req)
	if err == nil {
		data, _ := proxy.ReadBody(resp) // Whoever reads on meets the same error.
		learn(resp.Header.Get("Content-Type"), data, req.Verb == wire.List || req.Verb == wire.DeleteCollection)
	}
	return resp, err
}
