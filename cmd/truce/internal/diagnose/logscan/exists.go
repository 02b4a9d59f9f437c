package logscan

import "strings"

// ungrouped are the resources that the server names without a group: the core
// ones, and those that it did before version 1.9.
var ungrouped = set("bindings", "configmaps", "endpoints", "events", "limitranges", "namespaces", "nodes",
	"persistentvolumeclaims", "persistentvolumes", "pods", "podtemplates", "replicationcontrollers", "resourcequotas",
	"secrets", "serviceaccounts", "services",
	"deployments", "replicasets", "statefulsets", "daemonsets", "jobs", "cronjobs", "ingresses", "clusterroles",
	"clusterrolebindings", "rolebindings", "customresourcedefinitions", "storageclasses")

// plainGroups are the only API groups without a dot.
var plainGroups = set("apps", "batch", "autoscaling", "policy", "extensions")

// isResource tells a Kubernetes resource from the "relation", "role" or "bucket"
// of the many systems that use the same sentence.
func isResource(s string) bool {
	plural, group, grouped := strings.Cut(s, ".")
	if !grouped {
		return ungrouped[s]
	}
	return isName(plural) && isName(group) && (plainGroups[group] || strings.Contains(strings.Trim(group, "."), "."))
}

// cutQuotedSuffix cuts a name in quotes, which may be doubled, off the end of text.
func cutQuotedSuffix(text string) (before, name string, ok bool) {
	before = strings.TrimRight(text, " \t\r\n")
	if before == "" || !strings.ContainsAny(before[len(before)-1:], `"'`) {
		return text, "", false
	}
	mark := before[len(before)-1:]
	before = strings.TrimRight(before, mark+"\r\n")
	open := strings.LastIndex(before, mark)
	if open < 0 {
		return text, "", false
	}
	return strings.TrimRight(strings.TrimRight(before[:open], mark+"\r\n"), " \t\r\n"), before[open+1:], true
}

// readExists reads backwards from "already exists".
func (m *match) readExists(c *cursor) bool {
	before, name, ok := cutQuotedSuffix(c.text[max(0, m.offset-3*maxName):m.offset])
	if !ok || !isSpace(c.text[m.offset-1]) {
		return false
	}
	start := len(before)
	for start > 0 && (isNameByte(before[start-1]) || before[start-1] == hardBreak) {
		start--
	}
	resource := strings.TrimLeft(unbreak(before[start:]), ".-")
	if i := strings.LastIndexByte(before[start:], hardBreak); i >= 0 && !isResource(resource) {
		start += i + 1
		resource = unbreak(before[start:])
	}
	if head := strings.TrimSuffix(before[:start], "\n"); len(head) < start && !isResource(resource) {
		// A terminal of an unusual width may have broken the word.
		start = len(strings.TrimRight(head, nameBytes))
		resource = unbreak(before[start:])
	}
	if start > 0 && isCapital(before[start-1]) {
		return false // a Kind, so a controller's own sentence
	}
	// An unknown resource counts beside the server's reason.
	if !isResource(resource) && (!strings.HasSuffix(resource, "s") || !strings.Contains(c.text[max(0, m.offset-maxLead):c.at+len(c.ahead(maxLead))], "AlreadyExists")) {
		return false
	}
	m.Type, m.Resource, m.Name = AlreadyExists, resource, unbreak(name)
	if lead := (cursor{text: before[max(0, start-40):start]}); lead.seek("object is being deleted:", len(lead.text)) {
		m.Variant = Deleting
	} else if c.accept(", the server was not able to generate") {
		m.Variant = GeneratedName
	}
	return m.Name != "" && !strings.ContainsAny(m.Name, "%/")
}
