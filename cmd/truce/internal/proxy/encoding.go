package proxy

import (
	"errors"
	"reflect"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// asUpdate tells the writer how to judge a PUT, or a merge patch that middleware has made mergeable.
// A patch stays a patch when it is merged, as its author may not be allowed to update.
func asUpdate(req *Request) {
	ours := func(object.Map) (object.Map, error) { return req.Sent().Content() }
	if req.Verb == wire.Patch {
		ours = func(base object.Map) (object.Map, error) { return patched(base, req.Body) }
		req.Encode = func(r *resolve.Replacement) ([]byte, error) { return lockedPatch(r.Stored, r.Merged) }
	}
	req.Ours = func(base object.Map) (object.Map, error) {
		content, err := ours(base)
		respellTimes(content, base)
		return content, err
	}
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
