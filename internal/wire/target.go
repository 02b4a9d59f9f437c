// Package wire reads requests to the Kubernetes API and their responses: what a
// request is about, its body in any encoding, and whether a write that failed may
// have been stored. It does no I/O, and decodes no more than it is asked for.
//
// Its errors never quote a body, which may be a Secret.
package wire

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Verb is what a request does, in RBAC's words.
type Verb string

// The verbs of the resource API.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"
)

// IsWrite reports whether the verb can change stored objects.
func (v Verb) IsWrite() bool {
	return v == Create || v == Update || v == Patch || v == Delete || v == DeleteCollection
}

// Target is the subject of a request.
type Target struct {
	Verb     Verb
	Resource schema.GroupVersionResource
	// Namespace is empty for cluster-scoped resources, Namespace objects included.
	Namespace string
	// Name is empty for collections, and so for a create of a main resource.
	Name        string
	Subresource string
	DryRun      bool
}

// A Key names an object in all versions of its API. Without a name, it stands for a collection.
type Key struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// String gives the form "deployments.apps default/web".
func (k Key) String() string { return k.Resource.String() + " " + path.Join(k.Namespace, k.Name) }

// Key returns what the request is about.
func (t Target) Key() Key { return Key{t.Resource.GroupResource(), t.Namespace, t.Name} }

// KeyOf is Key for a write with the given body or answer. The URL of a create has no name.
func (t Target) KeyOf(body Body) Key {
	if t.Verb == Create && t.Subresource == "" {
		t.Name = body.Name
	}
	return t.Key()
}

// IsWhole reports whether the request is answered with the object itself.
func (t Target) IsWhole() bool { return t.Subresource == "" || t.Subresource == "status" }

// Parse returns the target of req, or false if it is not about a resource
// (discovery, health, version). Whatever precedes /api or /apis in the path is
// taken as the prefix of a gateway. Use [Prefix.Parse] where the server's URL is known.
func Parse(req *http.Request) (Target, bool) { return Prefix("").Parse(req) }

// Prefix is the path in a server's URL. It can itself look like the path of a resource,
// as a proxy to a member cluster does: /apis/GROUP/VERSION/clusters/NAME/proxy.
type Prefix string

// PrefixOf returns the prefix of the Host of a rest.Config.
func PrefixOf(host string) Prefix {
	if !strings.Contains(host, "://") {
		host = "//" + host
	}
	server, err := url.Parse(host)
	if err != nil {
		return "" // client-go sends nothing to such a host.
	}
	return Prefix(strings.TrimSuffix(path.Join("/", server.Path), "/"))
}

// Parse is like the function [Parse], for a request to a server with that prefix.
func (p Prefix) Parse(req *http.Request) (Target, bool) {
	below := req.URL.Path
	if rest, ok := strings.CutPrefix(below, string(p)); ok && strings.HasPrefix(rest, "/") {
		below = rest
	}
	parts := make([]string, 0, 16) // This stays on the stack.
	for part := range strings.SplitSeq(strings.Trim(below, "/"), "/") {
		parts = append(parts, part)
	}
	for i := range parts {
		var t Target
		switch rest := parts[i+1:]; {
		case parts[i] == "api" && len(rest) >= 2 && rest[0] == "v1":
			t.Resource.Version = rest[0]
			return t.locate(rest[1:]).withVerb(req.Method, queryOf(req))
		case parts[i] == "apis" && len(rest) >= 3:
			t.Resource.Group, t.Resource.Version = rest[0], rest[1]
			return t.locate(rest[2:]).withVerb(req.Method, queryOf(req))
		}
	}
	return Target{}, false
}

// queryOf spares most requests the allocation of an empty map.
func queryOf(req *http.Request) url.Values {
	if req.URL.RawQuery == "" {
		return nil
	}
	return req.URL.Query()
}

func (t Target) locate(parts []string) Target {
	if len(parts) > 2 && parts[0] == "namespaces" {
		ofNamespaceObject := t.Resource.Group == "" && (parts[2] == "status" || parts[2] == "finalize")
		if !ofNamespaceObject {
			t.Namespace, parts = parts[1], parts[2:]
		}
	}
	t.Resource.Resource = parts[0]
	if len(parts) > 1 {
		t.Name = parts[1]
	}
	if len(parts) > 2 {
		t.Subresource = parts[2]
	}
	return t
}

func (t Target) withVerb(method string, query url.Values) (Target, bool) {
	t.DryRun = query.Has("dryRun")
	switch {
	case method == http.MethodPost:
		t.Verb = Create
	case method == http.MethodPut:
		t.Verb = Update
	case method == http.MethodPatch:
		t.Verb = Patch
	case method == http.MethodDelete && t.Name == "":
		t.Verb = DeleteCollection
	case method == http.MethodDelete:
		t.Verb = Delete
	case method != http.MethodGet && method != http.MethodHead:
		return Target{}, false
	case t.Name != "":
		t.Verb = Get
	case query.Has("watch") && !slices.Contains([]string{"0", "false"}, strings.ToLower(query.Get("watch"))):
		t.Verb = Watch
	default:
		t.Verb = List
	}
	return t, true
}

var streamSubresources = []string{"attach", "exec", "log", "portforward", "proxy"}

// IsStream reports whether req, whose target is t, carries something other than API objects:
// an upgrade, logs, or what is proxied to a Pod, Service or Node.
func (t Target) IsStream(req *http.Request) bool {
	// The second is the old form of a watch, /api/v1/watch/pods.
	return req.Header.Get("Upgrade") != "" || t.Resource.Resource == "watch" || slices.Contains(streamSubresources, t.Subresource)
}
