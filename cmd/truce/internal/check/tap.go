package check

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// An actor is a party to a run.
type actor string

const (
	theCommand actor = "command"
	theUser    actor = "user"
	theRival   actor = "rival"
	kubernetes actor = "Kubernetes"
	theFault   actor = "fault"
)

// A write is a request that could change a watched object. It is filled in by the tap, and read only once that has recorded it.
type write struct {
	wire.Target
	actor        actor
	step         int
	at           time.Time
	generateName string
	// locked is set if the request named the version that it was meant for.
	locked bool
	// before is the object just before, or nil if there was none.
	before *unstructured.Unstructured

	answered time.Time
	code     int
	// stored is false for a write that failed or changed nothing. removes is set if it began or ended a deletion.
	stored, removes bool
	version         uint64
	// hasConditions is set if the answer has some that the command could have written.
	hasConditions bool
}

func (w *write) key() key { return key{w.Resource.GroupResource(), w.Namespace, w.Name} }

// edits reports whether the write is to an object that exists, and could overwrite another's change to it.
func (w *write) edits() bool {
	return w.before != nil && (w.Verb == wire.Update || w.Verb == wire.Patch) && (w.Subresource == "" || w.Subresource == "status")
}

// rivalItems returns what a rival could add just before the write, first what the write is likeliest to lose.
func (w *write) rivalItems() (items []fault.Item) {
	if w.before.GetDeletionTimestamp() == nil {
		items = append(items, fault.Finalizer)
	}
	if w.Subresource == "status" {
		// A write of status cannot erase metadata. An item there only makes the write conflict, so one is enough.
		items = append(items, fault.Label)[:1]
		if w.hasConditions {
			items = []fault.Item{fault.Condition}
		}
		return items
	}
	if items = append(items, fault.Label); w.hasConditions {
		items = append(items, fault.Condition)
	}
	return items
}

// A tap is a transport that records the writes of one actor, and lets the run's fault act around the command's.
type tap struct {
	run   *run
	actor actor
	// process is the command's, or nil for another actor.
	process *process
	next    http.RoundTripper
}

// writeTimeout bounds a write that goes on after its sender has been killed.
const writeTimeout = time.Minute

func (t tap) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ok := wire.Parse(req)
	if t.process != nil {
		t.run.noteRequest(t.process, target)
	}
	r, watched := t.run.cluster.observer.resource(target.Resource.GroupResource())
	if !ok || !target.Verb.IsWrite() || !watched || target.DryRun || target.IsStream(req) || target.Subresource == "token" {
		return t.next.RoundTrip(req)
	}
	body := wire.RequestBody(req)
	w := &write{Target: target, actor: t.actor, at: time.Now(), locked: body.Lock() != ""}
	defer t.run.beginWrite(w)()
	if t.process != nil && t.process.killed.Load() {
		return nil, fault.ErrConnection
	}
	// The answer is awaited whatever becomes of the sender, so that every stored write is known.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), writeTimeout)
	defer cancel()
	read := func() {
		if w.Name != "" && w.Verb != wire.Create {
			w.before, _ = t.run.cluster.client.Resource(target.Resource).Namespace(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		}
	}
	if sent := body.Metadata(); w.Verb == wire.Create && w.Subresource == "" {
		w.Name, w.generateName = sent.Name, sent.GenerateName
	}
	if read(); w.before != nil {
		w.generateName = w.before.GetGenerateName()
	}
	disturbed := t.process != nil && !isLease(r.GroupResource(), body.Metadata())
	if disturbed && t.run.beforeWrite(ctx, w) {
		read()
	}

	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close() // All that can be read has been.
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(data))
	answer := wire.ParseBody(resp.Header.Get("Content-Type"), data)
	if w.learnOutcome(resp.StatusCode, answer); w.stored && w.Verb != wire.DeleteCollection && w.Subresource != "eviction" {
		t.run.cluster.observer.expect(r.GroupResource(), answer.Version)
	}
	if t.process != nil && (!disturbed || isLease(r.GroupResource(), answer.Metadata())) {
		return resp, nil
	}
	if t.run.record(w); disturbed && t.run.afterWrite(ctx, t.process, w) {
		return fault.Lose(resp)
	}
	return resp, nil
}

func (w *write) learnOutcome(code int, answer wire.Body) {
	if w.answered, w.code = time.Now(), code; code >= http.StatusMultipleChoices {
		return
	}
	w.version = versionOf(answer.Version)
	switch w.Verb {
	case wire.DeleteCollection:
		w.stored, w.removes = len(answer.Items()) > 0, true
	case wire.Delete:
		w.stored, w.removes = w.before != nil && w.before.GetDeletionTimestamp() == nil, true
	default:
		w.removes = wire.Deletes(answer.Metadata()) || w.Subresource == "eviction"
		w.stored = w.before == nil || w.removes || answer.Version != w.before.GetResourceVersion()
	}
	if w.Name == "" && w.Verb == wire.Create {
		w.Name = answer.Name
	}
	// A Go type that has no conditions would drop a rival's, whatever the schema allows.
	if content, err := answer.Content(); err == nil && !slices.Contains(controlledKinds, answer.Kind.GroupKind().String()) {
		conditions, _, _ := unstructured.NestedSlice(content, fault.Condition.Path()...)
		w.hasConditions = slices.ContainsFunc(conditions, func(c any) bool { return object.Conditions.Key(c) != "" })
	}
}
