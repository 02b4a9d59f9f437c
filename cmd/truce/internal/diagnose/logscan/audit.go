package logscan

import (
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
	event := gjson.Parse(text).Map()
	for _, key := range []string{"_source", "jsonPayload"} { // Elasticsearch's and Cloud Logging's
		if inner := event[key]; inner.Get("auditID").Exists() {
			event = inner.Map()
		}
	}
	if payload := event["protoPayload"]; payload.IsObject() {
		return parseCloudAudit(event, payload.Map())
	}
	if !event["auditID"].Exists() || !event["verb"].Exists() {
		return nil
	}
	r := &Request{Verb: wire.Verb(strings.Clone(event["verb"].Str))}
	if stage := event["stage"].Str; !r.Verb.IsWrite() || stage != "ResponseComplete" && stage != "" {
		return r
	}
	ref, status := event["objectRef"].Map(), event["responseStatus"].Map()
	r.ID, r.User, r.Agent, r.Address = own(event["auditID"]), own(event["user"].Get("username")), own(event["userAgent"]), own(event["sourceIPs"].Get("0"))
	r.Object = Object{strings.Clone(qualified(ref["resource"].Str, ref["apiGroup"].Str)), own(ref["namespace"]), own(ref["name"])}
	r.Subresource, r.Version = own(ref["subresource"]), own(ref["resourceVersion"])
	r.Received, r.Completed = timeOf(event["requestReceivedTimestamp"]), timeOf(event["stageTimestamp"])
	r.code, r.reason = int(status["code"].Int()), own(status["reason"])
	r.message = cmp.Or(own(status["message"]), own(event["responseObject"].Get("message")))
	if uri, err := url.ParseRequestURI(event["requestURI"].Str); err == nil {
		query := uri.Query()
		r.Manager, r.dryRun = strings.Clone(query.Get("fieldManager")), query.Has("dryRun")
		if r.Object.Resource == "" {
			r.Object, r.Subresource = objectAt(uri.Path)
		}
	}
	return r.withBodies(event["requestObject"], event["responseObject"])
}

func parseCloudAudit(entry, payload map[string]gjson.Result) *Request {
	method := payload["methodName"].Str
	if !strings.HasPrefix(method, "io.k8s.") && payload["serviceName"].Str != "k8s.io" {
		return nil
	}
	r := &Request{Verb: wire.Verb(strings.Clone(method[strings.LastIndexByte(method, '.')+1:]))}
	if !r.Verb.IsWrite() {
		return r
	}
	path := "/apis/" + payload["resourceName"].Str
	r.Object, r.Subresource = objectAt(strings.Replace(path, "/apis/core/", "/api/", 1))
	r.ID, r.User = own(entry["insertId"]), own(payload["authenticationInfo"].Get("principalEmail"))
	r.Agent, r.Address = own(payload["requestMetadata"].Get("callerSuppliedUserAgent")), own(payload["requestMetadata"].Get("callerIp"))
	r.Received = timeOf(entry["timestamp"])
	r.Completed = r.Received
	r.message = cmp.Or(own(payload["response"].Get("message")), own(payload["status"].Get("message")))
	// The codes are gRPC's.
	const ok, alreadyExists, aborted = 0, 6, 10
	switch payload["status"].Get("code").Int() {
	case ok:
		r.code = http.StatusOK
	case alreadyExists, aborted:
		r.code, r.reason = http.StatusConflict, own(payload["response"].Get("reason"))
	default:
		r.code = http.StatusBadRequest // only the message tells whether it lost a race
	}
	return r.withBodies(payload["request"], payload["response"])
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
