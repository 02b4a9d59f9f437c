package logscan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// clusterScoped are the built-in resources that lie in no namespace, whichever
// one the record names.
var clusterScoped = []string{"apiservices", "certificatesigningrequests", "clusterresourcequotas", "clusterrolebindings", "clusterroles", "csidrivers",
	"csinodes", "customresourcedefinitions", "gatewayclasses", "ingressclasses", "mutatingwebhookconfigurations", "namespaces", "nodes",
	"persistentvolumes", "priorityclasses", "runtimeclasses", "storageclasses", "validatingwebhookconfigurations", "volumeattachments", "volumesnapshotcontents"}

// about narrows a record's clues to the message at offset at of its text, which is one of total.
func (c Clues) about(m match, at, total int) Clues {
	within := func(reach int) string {
		reach = min(reach, 2*len(c.Text)/total) // so that a record with many takes linear time
		return rejoin(c.Text[max(0, at-reach):min(len(c.Text), at+reach)])
	}
	plural, group, _ := strings.Cut(m.Resource, ".")
	plural, _, _ = strings.Cut(plural, "/")
	o := Object{qualified(plural, group), m.namespace, m.Name}
	if m.Name == "" && m.Refusal != "" {
		m.object = cmp.Or(loggedObject(within(maxLead)), m.object)
	}
	switch {
	case m.Name != "":
	case m.object.Name != "" && (o.Resource == "" || Stem(o.Resource) == Stem(m.object.Resource)):
		o = Object{cmp.Or(o.Resource, m.object.Resource), cmp.Or(o.Namespace, m.object.Namespace), m.object.Name}
	case c.Object.Resource != "" && c.Object.Name != "" && o.Resource == "" && m.namespace == "":
		c.Guessed = true
		return c
	default:
		o.Resource = cmp.Or(o.Resource, m.object.Resource)
	}
	switch {
	case o.Resource == "" || m.Name == "" && m.Refusal != "": // The library leaves out no namespace.
	case isClusterScoped(o.Resource):
		o.Namespace = ""
	case o.Namespace == "":
		o.Namespace = strings.Clone(c.namespaceOf(o, within))
	}
	c.Object = o
	return c
}

// namespaceOf takes what the record says of the object itself before what it says
// of the reconciled one, which need not lie in the same namespace. within gives
// the text up to so many bytes from the message.
func (c Clues) namespaceOf(o Object, within func(reach int) string) string {
	if namespace := cmp.Or(namespaceInPath(within(maxClueText), o.Resource, o.Name), c.namespaces[o.Name], c.Object.Namespace); namespace != "" {
		return namespace
	}
	text := within(maxName)
	return cmp.Or(namespaceBeside(text, o.Name), namespaceInWords(text), ownersNamespace(within(maxLead)))
}

func isClusterScoped(resource string) bool {
	plural, group, _ := strings.Cut(resource, ".")
	return slices.ContainsFunc(clusterScoped, func(p string) bool { return p[0] == resource[0]|lowerCase && Stem(p) == Stem(plural) }) &&
		(group == "" || strings.HasSuffix(group, ".k8s.io") || strings.HasSuffix(group, ".openshift.io"))
}

func qualified(resource, group string) string {
	if group == "" {
		return resource
	}
	return resource + "." + group
}

const objectKey = `(?:(?P<namespace>[a-z0-9-]*)/)?(?P<name>[\w.:-]*\w)`

type naming struct {
	cue     string
	pattern *regexp.Regexp
}

// namings are how tools name the object before a message that names none. Each
// fills in the parts that it has. The cue spares running the pattern.
var namings = []naming{
	// Helm
	{"Kind=", regexp.MustCompile(`object\s+` + objectKey + `\s+(?P<group>[\w.-]*)/\w+,\s+Kind=(?P<kind>\w+)`)},
	// OpenShift's operators
	{"Kind=", regexp.MustCompile(`(?P<group>[\w.-]*)/\w+,\s+Kind=(?P<kind>\w+)[)"]?\s+"?(?P<namespace>[a-z0-9-]*)/(?P<name>[\w.:-]*\w)`)},
	// kubectl apply
	{"Name:", regexp.MustCompile(`(?:(?P<group>[\w.-]*)/)?\w+,\s+Kind=(?P<kind>\w+)"\s+Name:\s+"(?P<name>[^"]+)",\s+Namespace:\s+"(?P<namespace>[a-z0-9-]*)"`)},
	// Flux
	{"failed", regexp.MustCompile(`\b(?P<kind>[A-Z]\w+)/` + objectKey + `\s+(?:dry-run|apply)\s+failed`)},
	// Pulumi, which names the kind in a heading
	{"kubernetes:", regexp.MustCompile(`kubernetes:(?:core|(?P<group>[\w.-]+))/v\w+:(?P<kind>\w+?)(?:Patch)?\b`)},
	{"fully", regexp.MustCompile(`(?:that|resource)\s+"?` + objectKey + `"?\s+(?:failed\s+to\s+|was\s+not\s+success)fully`)},
	// Terraform's providers
	{"for", regexp.MustCompile(`(?:manifest|dry-run)\s+for\s+["']` + objectKey + `["']`)},
	{"run", regexp.MustCompile(objectKey + `\s+failed\s+to\s+run\s+apply`)},
	// kapp
	{"namespace:", regexp.MustCompile(`(?P<kind>\w+)/(?P<name>\S+)\s+\((?:(?P<group>[\w.-]+)/)?v\w+\)\s+namespace:\s+(?P<namespace>[a-z0-9-]+)`)},
	// truce run
	{"409 on", regexp.MustCompile(`409 on \w+ of (?P<kind>[\w.-]+)\S*\s+` + objectKey)},
}

// sentences name an object in any program's words, so they count only just before the message.
var sentences = []naming{
	{"/", regexp.MustCompile(`\b(?P<kind>[A-Z][a-z]+(?:[A-Z][a-z]*)*|deployment|statefulset|daemonset|service|configmap|secret|pod|job|ingress)(?:/|\s+["']?)(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]*[a-z0-9])["']?(?::|\s+failed)[^"]*$`)},
	{" namespace", regexp.MustCompile(`\b(?P<kind>[A-Z]\w+)(?:\.(?P<group>[a-z0-9.-]+))?\s+["']?(?P<name>[a-z0-9.-]+)(?:["']|["']?\s+in)\s+namespace\s+["']?(?P<namespace>[a-z0-9-]+)`)},
}

const maxSentence = 160

// The library logs these keys after the controller's own. A logger writes the
// object as "namespace/name", or as a pair of keys.
var (
	loggedKind = regexp.MustCompile(`\bkind"?[:=] ?"?([A-Z][\w.-]*)`)
	loggedKey  = regexp.MustCompile(`\bobject"?[:=] ?"?(?:([a-z0-9-]*)/([\w.:-]*\w)|(\{[^}]*))`)
)

// loggedObject returns the object of a line in which the library gives a refusal without the server's message.
func loggedObject(text string) Object {
	kinds, keys := loggedKind.FindAllStringSubmatch(text, -1), loggedKey.FindAllStringSubmatch(text, -1)
	if kinds == nil || keys == nil {
		return Object{}
	}
	kind, key := kinds[len(kinds)-1], keys[len(keys)-1]
	pair := readClues(key[3], record{}).Object
	return Object{strings.Clone(kind[1]), strings.Clone(key[1] + pair.Namespace), strings.Clone(key[2] + pair.Name)}
}

var requestPath = regexp.MustCompile(`/api(?:s|/v1)/[^\s?"'\x60]+`)

// namedObject returns the last object that text names, in a request's URL or as a tool does.
func namedObject(text string) Object {
	text = rejoin(text)
	parts := map[string]string{}
	fill := func(namings []naming, text string) {
		for _, n := range namings {
			if !strings.Contains(text, n.cue) {
				continue
			}
			if all := n.pattern.FindAllStringSubmatch(text, -1); all != nil {
				for i, part := range n.pattern.SubexpNames() {
					parts[part] = cmp.Or(parts[part], strings.Clone(all[len(all)-1][i]))
				}
			}
		}
	}
	if fill(namings, text); parts["name"] == "" {
		fill(sentences, text[max(0, len(text)-maxSentence):])
	}
	if paths := requestPath.FindAllString(text, -1); parts["name"] == "" && paths != nil {
		o, _ := objectAt(strings.TrimRight(paths[len(paths)-1], ".:,)"))
		return o
	}
	return Object{qualified(parts["kind"], parts["group"]), parts["namespace"], parts["name"]}
}
