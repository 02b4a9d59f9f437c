package client

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// An aggregated API can answer a subresource with another kind of its own group, as OpenShift's does here.
func TestASubresourcesAnswerOfAnotherKindIsNotTakenForTheObject(t *testing.T) {
	api := schema.GroupVersion{Group: "build.openshift.io", Version: "v1"}
	c := &Client{own: bases.NewOwnWrites(1 << 20)}
	at := Address{client: c, Form: views.Form{Kind: api.WithKind("BuildConfig")}, Resource: api.WithResource("buildconfigs"), Key: client.ObjectKey{Name: "web"}}
	create := func(subresource, kind, name, version string) {
		c.recordWrite(t.Context(), &views.Exchange{
			Target: wire.Target{Verb: wire.Create, Resource: at.Resource, Name: at.Key.Name, Subresource: subresource}, Succeeded: true,
			Answer: wire.FromContent(map[string]any{"apiVersion": api.String(), "kind": kind, "metadata": map[string]any{"name": name, "resourceVersion": version}}),
		})
	}
	create("", "BuildConfig", "web", "1")
	create("instantiate", "Build", "web-1", "2")

	if got, _ := at.answer(""); got.Kind != at.Kind || got.Version != "1" {
		t.Errorf("the newest answer is %s %q at version %q, want the BuildConfig at version 1", got.Kind.Kind, got.Name, got.Version)
	}
}
