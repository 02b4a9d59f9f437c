package transport

import (
	"errors"
	"reflect"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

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

// rewrite returns req with the replacement in place of what it sent. A patch stays a
// patch, as its author may not be allowed to update.
func rewrite(req *Request, replacement *resolve.Replacement) (*Request, error) {
	again := *req
	again.HTTP = req.HTTP.Clone(req.HTTP.Context())
	var err error
	switch sent := req.Sent(); {
	case replacement.UID != "":
		again.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
		again.Body = sent.WithUID(replacement.UID)
	case replacement.Merged == nil:
		again.Body = replacement.Patch
	case sent.Protobuf:
		again.Body, err = wire.EncodeProtobuf(sent.Kind, replacement.Merged)
	case req.Verb == wire.Update:
		again.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
		again.Body, err = json.Marshal(replacement.Merged)
	default:
		again.Body, err = lockedPatch(replacement.Stored, replacement.Merged)
	}
	return &again, err
}

// lockedPatch returns a merge patch from stored to merged that carries merged's version.
func lockedPatch(stored, merged object.Map) ([]byte, error) {
	unlocked := (&unstructured.Unstructured{Object: stored}).DeepCopy()
	unlocked.SetResourceVersion("")
	from, fromErr := json.Marshal(unlocked.Object)
	to, toErr := json.Marshal(merged)
	patch, err := jsonpatch.CreateMergePatch(from, to)
	if err = errors.Join(fromErr, toErr, err); err != nil {
		return nil, err
	}
	if result, err := patched(unlocked.Object, patch); err != nil || !reflect.DeepEqual(result, merged) {
		return nil, errors.New("a merge patch cannot express the result")
	}
	return patch, nil
}
