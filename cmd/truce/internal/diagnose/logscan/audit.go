package logscan

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/truce-k8s/truce/internal/wire"
)

// Request is a write as an audit log recorded it.
type Request struct {
	ID          string
	Verb        wire.Verb
	Object      Object
	Subresource string

	User, Agent, Address string
	// Manager is the field manager: the one asked for, or else the one that
	// the server derives from Agent.
	Manager string

	Received, Completed time.Time
	// Version is the resourceVersion that the request was based on, if it had one.
	Version string
	// Sent and Answer are the bodies as JSON, where the log's level has them.
	// They may hold a Secret's values.
	Sent, Answer string

	code            int
	reason, message string
	dryRun          bool
}

// auditStart is how the API server begins each audit event.
const auditStart = `{"kind":"Event","apiVersion":"audit.k8s.io/`

// isAuditedRead spares parsing most events of an audit log. The server writes the verb before any body.
func isAuditedRead(text []byte) bool {
	if !bytes.HasPrefix(text, []byte(auditStart)) {
		return false
	}
	_, rest, _ := bytes.Cut(text, []byte(`"verb":"`))
	verb, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(verb) == "get" || string(verb) == "list" || string(verb) == "watch"
}

// fields are the members of a small JSON object. A search of them is faster than building a map.
type fields []field

type field struct {
	key   string
	value gjson.Result
}

func fieldsOf(object gjson.Result, into fields) fields {
	object.ForEach(func(key, value gjson.Result) bool {
		into = append(into, field{key.Str, value})
		return true
	})
	return into
}

func (fs fields) get(key string) gjson.Result {
	for i := range fs {
		if fs[i].key == key {
			return fs[i].value
		}
	}
	return gjson.Result{}
}

// peelToAudit takes off whatever surrounds an audit event. Read as plain text,
// the event would pair with nothing, and its bodies could pass for conflicts.
func (l *line) peelToAudit() bool {
	i := strings.Index(l.text[:min(len(l.text), maxTag)], auditStart)
	if i <= 0 || l.partial {
		return false
	}
	l.text = gjson.Get(l.text[i:], "..0").Raw // the first of a run of values
	return true
}

// parseAudit returns nil unless text is an audit event, in Kubernetes' own form
// or Google Cloud's. Events of reads and of unfinished requests have no code.
func parseAudit(text string) *Request {
	if !hasShape(text, "{") || !strings.Contains(text, `"auditID"`) && !strings.Contains(text, `"protoPayload"`) {
		return nil
	}
	event := fieldsOf(gjson.Parse(text), make(fields, 0, 20))
	for _, key := range []string{"_source", "jsonPayload"} { // Elasticsearch's and Cloud Logging's
		if inner := event.get(key); inner.Get("auditID").Exists() {
			event = fieldsOf(inner, nil)
		}
	}
	if payload := event.get("protoPayload"); payload.IsObject() {
		return parseCloudAudit(event, fieldsOf(payload, nil))
	}
	if !event.get("auditID").Exists() || !event.get("verb").Exists() {
		return nil
	}
	r := &Request{Verb: wire.Verb(strings.Clone(event.get("verb").Str))}
	if stage := event.get("stage").Str; !r.Verb.IsWrite() || stage != "ResponseComplete" && stage != "" {
		return r
	}
	ref, status := fieldsOf(event.get("objectRef"), make(fields, 0, 8)), fieldsOf(event.get("responseStatus"), make(fields, 0, 8))
	r.ID, r.User, r.Agent, r.Address = own(event.get("auditID")), own(event.get("user").Get("username")), own(event.get("userAgent")), own(event.get("sourceIPs").Get("0"))
	r.Object = Object{strings.Clone(qualified(ref.get("resource").Str, ref.get("apiGroup").Str)), own(ref.get("namespace")), own(ref.get("name"))}
	r.Subresource, r.Version = own(ref.get("subresource")), own(ref.get("resourceVersion"))
	r.Received, r.Completed = timeOf(event.get("requestReceivedTimestamp")), timeOf(event.get("stageTimestamp"))
	r.code, r.reason = int(status.get("code").Int()), own(status.get("reason"))
	r.message = cmp.Or(own(status.get("message")), own(event.get("responseObject").Get("message")))
	if uri, err := url.ParseRequestURI(event.get("requestURI").Str); err == nil {
		query := uri.Query()
		r.Manager, r.dryRun = strings.Clone(query.Get("fieldManager")), query.Has("dryRun")
		if r.Object.Resource == "" {
			r.Object, r.Subresource = objectAt(uri.Path)
		}
	}
	return r.withBodies(event.get("requestObject"), event.get("responseObject"))
}

func parseCloudAudit(entry, payload fields) *Request {
	method := payload.get("methodName").Str
	if !strings.HasPrefix(method, "io.k8s.") && payload.get("serviceName").Str != "k8s.io" {
		return nil
	}
	r := &Request{Verb: wire.Verb(strings.Clone(method[strings.LastIndexByte(method, '.')+1:]))}
	if !r.Verb.IsWrite() {
		return r
	}
	path := "/apis/" + payload.get("resourceName").Str
	r.Object, r.Subresource = objectAt(strings.Replace(path, "/apis/core/", "/api/", 1))
	r.ID, r.User = own(entry.get("insertId")), own(payload.get("authenticationInfo").Get("principalEmail"))
	r.Agent, r.Address = own(payload.get("requestMetadata").Get("callerSuppliedUserAgent")), own(payload.get("requestMetadata").Get("callerIp"))
	r.Received = timeOf(entry.get("timestamp"))
	r.Completed = r.Received
	r.message = cmp.Or(own(payload.get("response").Get("message")), own(payload.get("status").Get("message")))
	// The codes are gRPC's.
	const ok, alreadyExists, aborted = 0, 6, 10
	switch payload.get("status").Get("code").Int() {
	case ok:
		r.code = http.StatusOK
	case alreadyExists, aborted:
		r.code, r.reason = http.StatusConflict, own(payload.get("response").Get("reason"))
	default:
		r.code = http.StatusBadRequest // only the message tells whether it lost a race
	}
	return r.withBodies(payload.get("request"), payload.get("response"))
}

func (r *Request) withBodies(sent, answer gjson.Result) *Request {
	r.Sent = strings.Clone(sent.Raw)
	if answer.Get("kind").Str != "Status" {
		r.Answer = strings.Clone(answer.Raw)
	}
	r.Version = cmp.Or(r.Version, own(sent.Get("metadata.resourceVersion")), own(sent.Get("preconditions.resourceVersion")))
	r.Object.Name = cmp.Or(r.Object.Name, own(answer.Get("metadata.name")))
	if r.Object.Resource == "namespaces" {
		r.Object.Namespace = "" // the server records a Namespace as lying in itself
	}
	if r.Manager == "" {
		r.Manager, _, _ = strings.Cut(r.Agent, "/")
	}
	return r
}

// report passes on a write that succeeded or lost a race. Only the status counts:
// the body of a stored Event or condition may quote some other request's error.
func (r *Request) report(line int, sink Sink) {
	if r.code/100 == 2 && !r.dryRun && r.Object.Name != "" {
		sink.Write(r)
	}
	c := Conflict{Message: Message{Type: Other}, Line: line, Request: r}
	if matches := findMessages(r.message); len(matches) > 0 {
		c.Message = matches[0].Message
	} else if r.reason == "AlreadyExists" {
		c.Message = Message{Type: AlreadyExists}
	}
	if r.code != http.StatusConflict && (r.code < http.StatusBadRequest || c.Type != Other || c.Variant == "") {
		return
	}
	c.Clues = Clues{Stamp: Stamp{Time: r.Completed}, Controller: Controller{Name: r.Manager}, Object: r.Object}
	if c.IsAboutQuota() {
		c.Object.Resource, c.Object.Name = c.Resource, c.Name
	}
	c.Object.Name = cmp.Or(c.Object.Name, c.Name)
	sink.Conflict(c)
}

func objectAt(path string) (o Object, subresource string) {
	t, ok := wire.Parse(&http.Request{Method: http.MethodPut, URL: &url.URL{Path: strings.Clone(path)}})
	if !ok {
		return Object{}, ""
	}
	return Object{t.Resource.GroupResource().String(), t.Namespace, t.Name}, t.Subresource
}

// own returns a string that does not keep the whole event in memory.
func own(value gjson.Result) string { return strings.Clone(value.Str) }

func timeOf(value gjson.Result) time.Time {
	stamp, _ := readStamp(value.Str)
	return stamp.Time
}
