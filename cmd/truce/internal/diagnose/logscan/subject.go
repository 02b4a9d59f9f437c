package logscan

import (
	"cmp"
	"regexp"
	"strings"
)

// clusterScoped are the built-in resources that lie in no namespace, whichever
// one the record names.
var clusterScoped = set("apiservices", "certificatesigningrequests", "clusterresourcequotas", "clusterrolebindings", "clusterroles", "csidrivers",
	"csinodes", "customresourcedefinitions", "gatewayclasses", "ingressclasses", "mutatingwebhookconfigurations", "namespaces", "nodes",
	"persistentvolumes", "priorityclasses", "runtimeclasses", "storageclasses", "validatingwebhookconfigurations", "volumeattachments")

// about narrows a record's clues to the message at offset at of its text.
func (c Clues) about(m match, at int) Clues {
	text := c.Text[max(0, at-maxClueText):min(len(c.Text), at+maxClueText)]
	plural, group, _ := strings.Cut(m.Resource, ".")
	plural, _, _ = strings.Cut(plural, "/")
	resource := qualified(plural, group)
	switch {
	case m.Name != "":
		namespace := cmp.Or(namespaceInPath(text, plural), namespaceInKey(m.key, plural), namespaceBefore(text, plural, m.Name), c.Object.Namespace)
		if clusterScoped[plural] && (group == "" || strings.HasSuffix(group, ".k8s.io") || strings.HasSuffix(group, ".openshift.io")) {
			namespace = ""
		}
		c.Object = Object{resource, namespace, m.Name}
	case m.object.Name != "":
		c.Object = m.object
	case c.Object.Resource != "" && c.Object.Name != "" && resource == "":
		c.Guessed = true
	default:
		c.Object = Object{Resource: resource}
	}
	return c
}

func qualified(resource, group string) string { return strings.TrimSuffix(resource+"."+group, ".") }

// namespaceInPath reads a URL's /namespaces/NAMESPACE/plural.
func namespaceInPath(text, plural string) string {
	_, rest, _ := strings.Cut(text, "/namespaces/")
	if namespace, rest, _ := strings.Cut(rest, "/"); strings.HasPrefix(rest, plural) && isName(namespace) {
		return strings.Clone(namespace)
	}
	return ""
}

// namespaceInKey reads etcd's /registry/[group/]plural/NAMESPACE/name.
func namespaceInKey(key, plural string) string {
	if parts := strings.Split(key, "/"); len(parts) >= 4 && parts[len(parts)-3] == plural {
		return parts[len(parts)-2]
	}
	return ""
}

// namespaceBefore finds "NAMESPACE/name", or kube-rs's "Kind.version/name.NAMESPACE}".
func namespaceBefore(text, plural, name string) string {
	// Names that only begin with this one, as its children's do, may come first.
	const tries = 8
	parts := strings.SplitN(text, "/"+name, tries+1)
	for i, after := range parts[1:] {
		if namespace, _, _ := strings.Cut(after, "}"); strings.Contains(parts[i], "object.ref=") && hasShape(namespace, ".") && isName(namespace[1:]) {
			return strings.Clone(namespace[1:])
		}
		lead := strings.TrimRight(parts[i], nameBytes)
		word := parts[i][len(lead):]
		if lead == "" || word == "" || strings.Contains(word, ".") || after != "" && isNameByte(after[0]) {
			continue
		}
		// kubectl and its Events write kind/name the same way, but never as a value or within a sentence.
		isValue := strings.IndexByte(`"'=[(`, lead[len(lead)-1]) >= 0
		inSentence := strings.HasSuffix(lead, "for ") || strings.HasSuffix(lead, " ") && hasShape(after, ":") && !strings.HasPrefix(plural, strings.TrimSuffix(word, "y"))
		if isValue || inSentence {
			return strings.Clone(word)
		}
	}
	return ""
}

const objectKey = `(?:(?P<namespace>[a-z0-9-]*)/)?(?P<name>[\w.:-]*\w)`

// namings are how tools name the object before a message that names none. Each
// fills in the parts that it has. The cue spares running the pattern.
var namings = []struct {
	cue     string
	pattern *regexp.Regexp
}{
	// Helm
	{"Kind=", regexp.MustCompile(`object\s+` + objectKey + `\s+(?P<group>[\w.-]*)/\w+,\s+Kind=(?P<kind>\w+)`)},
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

var requestPath = regexp.MustCompile(`/api(?:s|/v1)/[^\s?"']+`)

// namedObject returns the last object that text names, in a request's URL or as a tool does.
func namedObject(text string) Object {
	text = rejoin(text)
	parts := map[string]string{}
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
	if paths := requestPath.FindAllString(text, -1); parts["name"] == "" && paths != nil {
		o, _ := objectAt(strings.TrimRight(paths[len(paths)-1], ".:,)"))
		return o
	}
	return Object{qualified(parts["kind"], parts["group"]), parts["namespace"], parts["name"]}
}
