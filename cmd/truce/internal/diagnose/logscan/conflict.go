package logscan

import "slices"

// Type is the family of a conflict.
type Type string

// The types of conflict.
const (
	StaleVersion    Type = "stale-version"
	UIDPrecondition Type = "uid-precondition"
	AlreadyExists   Type = "already-exists"
	FieldOwnership  Type = "field-ownership"
	// Other is a 409 that is none of the four or whose reason is cut off, or a race that ends in another status.
	Other Type = "other"
)

// Variant narrows a Type where the server's wording does.
type Variant string

// The variants, grouped by the type that they narrow.
const (
	Precondition Variant = "precondition" // the version was a delete's or an eviction's precondition

	Deleted   Variant = "deleted"
	Recreated Variant = "recreated" // also narrows Other, for a patch with the old UID

	Deleting      Variant = "deleting" // also narrows Other, for a namespace
	GeneratedName Variant = "generated-name"

	Binding            Variant = "binding"
	Allocator          Variant = "allocator"
	NamespaceDeleting  Variant = "namespace-deleting"  // a create in a terminating namespace
	DefinitionDeleting Variant = "definition-deleting" // a create of a kind whose CRD is terminating
	LateFinalizer      Variant = "late-finalizer"
	Condition          Variant = "condition" // a client found that another writer had changed it
)

// Conflict is one write that lost a race.
type Conflict struct {
	Message
	Clues
	// Line is where the message's record starts, counted from 1.
	Line int
	// Request is set if the record is an audit event.
	Request *Request
}

// Message is what the server said.
type Message struct {
	Type    Type
	Variant Variant
	// Resource and Name are as written, and empty where the message has none.
	Resource, Name string
	// Owners is set for FieldOwnership, in message order.
	Owners []Owner
	// Refusal is the text from where Truce adds its reason for not merging the
	// write, "(RULE): …", on one line. It runs on past the reason's end.
	Refusal string
}

// IsAboutQuota reports whether the message names a quota, Kubernetes' or OpenShift's.
func (m Message) IsAboutQuota() bool {
	return m.Resource == "resourcequotas" || m.Resource == "clusterresourcequotas.quota.openshift.io"
}

// Owner is a manager that an apply collided with.
type Owner struct {
	Manager     string   `json:"manager"`
	Subresource string   `json:"subresource,omitempty"`
	Fields      []string `json:"fields"`
}

// Managers returns the owners' names in message order, each once, and never nil.
func (m Message) Managers() []string {
	names := []string{}
	for _, o := range m.Owners {
		if !slices.Contains(names, o.Manager) {
			names = append(names, o.Manager)
		}
	}
	return names
}

// Fields returns the contested paths in message order, and never nil.
func (m Message) Fields() []string {
	fields := []string{}
	for _, o := range m.Owners {
		fields = append(fields, o.Fields...)
	}
	return fields
}
