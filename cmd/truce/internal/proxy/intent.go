package proxy

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// An intent is a locked write in the merge engine's terms. Ours is nil for one
// that is never merged.
type intent struct {
	merge.Write
	kind schema.GroupVersionKind
	// typed means that a side came as protobuf, so all are compared through their Go type.
	typed bool
}

// judgeable reports whether the merge table applies to the write.
func (r *Request) judgeable() bool { return r.mergeable || r.isUpdate() }

// describe returns the intent of a write that is locked on version, or the rule
// by which it cannot be known.
//
// The base is the object as the server sent it, not as the program's types saw
// it. So a field that those types drop counts as removed, which is just what
// the PUT would have done without a conflict.
func describe(ctx context.Context, l *liveReader, req *Request, version, newest string) (intent, merge.Rule) {
	encoded, ok := l.base(ctx, version, newest)
	if !ok {
		return intent{}, merge.NoBase
	}
	in := intent{kind: encoded.Kind, typed: encoded.Protobuf}
	var err error
	if in.Base, err = encoded.Content(); err != nil {
		return intent{}, merge.HiddenField
	}
	if !req.judgeable() {
		return in, ""
	}

	sent := req.sent()
	in.typed = in.typed || sent.Protobuf
	if in.Ours, err = sent.Content(); err == nil && req.Verb == wire.Patch {
		in.Ours, err = patched(in.Base, req.Body)
	}
	if err == nil && in.typed {
		if in.Ours, err = in.view(in.Ours); err == nil {
			in.Base, err = in.view(in.Base)
		}
	}
	if err != nil || (&unstructured.Unstructured{Object: in.Ours}).GetResourceVersion() != version {
		return intent{}, merge.HiddenField
	}
	respellTimes(in.Ours, in.Base)

	in.Manager, in.Part = wire.FieldManager(req.HTTP), merge.StatusOnly
	if req.Subresource != "" {
		return in, ""
	}
	in.Part = merge.WholeObject
	// Discovery is asked only where its answer makes a difference.
	if changes := merge.Diff(in.Base, in.Ours); len(changes) == 0 || slices.ContainsFunc(changes, merge.Change.InStatus) {
		separate, err := l.hasStatus(ctx)
		if err != nil {
			return intent{}, merge.Unreadable
		}
		if separate {
			in.Part = merge.MainResource
		}
	}
	return in, ""
}

// view returns an object in the form in which the intent's sides are compared.
func (in intent) view(object object.Map) (object.Map, error) {
	if !in.typed {
		return object, nil
	}
	return wire.Typed(in.kind, object)
}

// respellTimes gives the times in ours' metadata the spelling that base has for
// the same instant. Python's typed client writes +00:00 where it read Z, and
// that is no change to the server.
func respellTimes(ours, base object.Map) {
	respell := func(ours, base object.Map, key string) {
		sent, _ := ours[key].(string)
		read, _ := base[key].(string)
		a, errSent := time.Parse(time.RFC3339, sent)
		b, errRead := time.Parse(time.RFC3339, read)
		if errSent == nil && errRead == nil && a.Equal(b) {
			ours[key] = read
		}
	}
	sent, _ := ours["metadata"].(object.Map)
	read, _ := base["metadata"].(object.Map)
	respell(sent, read, "creationTimestamp")
	respell(sent, read, "deletionTimestamp")
	sentEntries, _ := sent["managedFields"].([]any)
	readEntries, _ := read["managedFields"].([]any)
	for i := range min(len(sentEntries), len(readEntries)) {
		sent, _ := sentEntries[i].(object.Map)
		read, _ := readEntries[i].(object.Map)
		respell(sent, read, "time")
	}
}

func patched(content object.Map, patch []byte) (object.Map, error) {
	data, err := json.Marshal(content)
	if err == nil {
		data, err = jsonpatch.MergePatch(data, patch)
	}
	if err != nil {
		return nil, err
	}
	return object.Decode(data)
}

// rewrite returns req with merged in place of what it sent. A patch stays a
// patch, as its author may not be allowed to update.
func rewrite(req *Request, merged object.Map, stored *unstructured.Unstructured) (*Request, error) {
	again := *req
	again.HTTP = req.HTTP.Clone(req.HTTP.Context())
	var err error
	if again.Body, err = json.Marshal(merged); err != nil {
		return nil, err
	}
	if req.sent().Protobuf {
		// Protobuf carries strings that are not UTF-8, and the server stores them.
		// In JSON, each such byte has become the replacement character.
		was, err := json.Marshal(stored.Object)
		if err != nil || bytes.ContainsRune(was, utf8.RuneError) || bytes.ContainsRune(again.Body, utf8.RuneError) {
			return nil, errors.New("JSON cannot express the result")
		}
	}
	if req.Verb == wire.Update {
		again.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
		return &again, nil
	}
	// From an object without the version, so that the patch carries the lock.
	unlocked := stored.DeepCopy()
	unlocked.SetResourceVersion("")
	from, err := json.Marshal(unlocked.Object)
	if err != nil {
		return nil, err
	}
	if again.Body, err = jsonpatch.CreateMergePatch(from, again.Body); err != nil {
		return nil, err
	}
	if result, err := patched(unlocked.Object, again.Body); err != nil || !reflect.DeepEqual(result, merged) {
		return nil, errors.New("a merge patch cannot express the result")
	}
	return &again, nil
}
