package logscan

import (
	"cmp"
	"strings"
)

// clusterScoped are the built-in resources that lie in no namespace, whichever
// one the record names.
var clusterScoped = set("apiservices", "certificatesigningrequests", "clusterrolebindings", "clusterroles", "csidrivers", "csinodes",
	"customresourcedefinitions", "gatewayclasses", "ingressclasses", "mutatingwebhookconfigurations", "namespaces", "nodes",
	"persistentvolumes", "priorityclasses", "runtimeclasses", "storageclasses", "validatingwebhookconfigurations", "volumeattachments")

// about narrows a record's clues to the message at offset at of its text.
func (c Clues) about(m match, text string, at int) Clues {
	lead := text[max(0, at-maxClueText):at]
	text = text[max(0, at-maxClueText):min(len(text), at+maxClueText)]
	reconciled := c.Object
	if m.Name == "" {
		if o, ok := namedObject(lead); ok {
			c.Object = o
		} else if reconciled.Resource == "" || reconciled.Name == "" {
			c.Object = Object{}
		} else {
			c.Guessed = true
		}
		return c
	}
	plural, group, _ := strings.Cut(m.Resource, ".")
	plural, _, _ = strings.Cut(plural, "/")
	c.Object = Object{
		Resource:  strings.TrimSuffix(plural+"."+group, "."),
		Name:      m.Name,
		Namespace: cmp.Or(namespaceInPath(text, plural), namespaceInKey(m.key, plural), namespaceBefore(text, m.Name), reconciled.Namespace),
	}
	if clusterScoped[plural] && (group == "" || strings.HasSuffix(group, ".k8s.io")) {
		c.Object.Namespace = ""
	}
	if plural == "resourcequotas" {
		lead = strings.ToLower(lead)
		c.Creating = strings.Contains(lead, "creat") || strings.Contains(lead, "installation") || strings.Contains(lead, "post at")
	}
	return c
}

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
func namespaceBefore(text, name string) string {
	// Names that only begin with this one, as its children's do, may come first.
	const tries = 8
	for at, try := 0, 0; try < tries; try++ {
		i := strings.Index(text[at:], "/"+name)
		if i < 0 {
			break
		}
		before := text[:at+i]
		at += i + len("/"+name)
		if namespace := namespaceAround(before, text[at:]); namespace != "" {
			return namespace
		}
	}
	return ""
}

// namespaceAround reads the text on both sides of "/name".
func namespaceAround(before, after string) string {
	if namespace, _, _ := strings.Cut(after, "}"); strings.Contains(before, "object.ref=") && hasShape(namespace, ".") && isName(namespace[1:]) {
		return strings.Clone(namespace[1:])
	}
	start := len(before)
	for start > 0 && isNameByte(before[start-1]) {
		start--
	}
	// kubectl and its Events write kind/name the same way, but bare: after a
	// space or at the start of the line.
	if start == 0 || strings.IndexByte(`"'=[(`, before[start-1]) < 0 && !strings.HasSuffix(before[:start], "for ") ||
		strings.Contains(before[start:], ".") || after != "" && isNameByte(after[0]) {
		return ""
	}
	return strings.Clone(before[start:])
}

// namedObject finds the object of an apply in the text before its message: in a
// request's URL, or as Helm and Flux name it.
func namedObject(lead string) (Object, bool) {
	if i := strings.LastIndex(lead, "applying object "); i >= 0 {
		// applying object NAMESPACE/NAME GROUP/VERSION, Kind=KIND:
		if words := strings.Fields(lead[i:]); len(words) >= 5 {
			namespace, name, _ := strings.Cut(words[2], "/")
			group, _, _ := strings.Cut(words[3], "/")
			kind := strings.Trim(strings.TrimPrefix(words[4], "Kind="), ":")
			return Object{strings.TrimSuffix(kind+"."+group, "."), strings.Clone(namespace), strings.Clone(name)}, true
		}
	}
	for _, root := range []string{"/apis/", "/api/v1/"} {
		if i := strings.LastIndex(lead, root); i >= 0 {
			c := cursor{lead, i}
			if o, _ := objectAt(strings.TrimRight(c.word(`?"`), ".:,")); o.Name != "" {
				return o, true
			}
		}
	}
	if before, _, ok := strings.Cut(lead, " dry-run failed"); ok {
		// KIND/NAMESPACE/NAME dry-run failed
		if parts := strings.Split(strings.Clone(before[strings.LastIndexAny(before, " \"\n")+1:]), "/"); len(parts) == 3 {
			return Object{parts[0], parts[1], parts[2]}, true
		}
	}
	return Object{}, false
}
