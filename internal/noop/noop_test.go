package noop_test

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/object"
)

var (
	spec        = noop.Target{Object: "w"}
	status      = noop.Target{Object: "w", Subresource: "status"}
	typedStatus = noop.Target{Object: "w", Subresource: "status", HidesZeros: true}
)

func parse(text string) object.Map {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		panic(err)
	}
	content, err := object.Decode(data)
	if err != nil {
		panic(err)
	}
	return content
}

func stored(version, text string) noop.Stored {
	return noop.Stored{Version: version, Content: func() object.Map { return parse(text) }}
}

func TestWhichWritesRestateTheObject(t *testing.T) {
	cached := parse(`{metadata: {resourceVersion: "1"}, spec: {size: 1}, status: {count: 0, phase: Up}}`)
	update := func(to noop.Target, text string) noop.Intent { return noop.Update(to, parse(text), cached) }
	patch := func(to noop.Target, text string) noop.Intent {
		return noop.Patch(to, types.MergePatchType, parse(text))
	}
	for name, tt := range map[string]struct {
		intent noop.Intent
		want   bool
	}{
		"an equal update":                    {update(spec, `{spec: {size: 1}, metadata: {}, status: {count: 0, phase: Up}}`), true},
		"another spec":                       {update(spec, `{spec: {size: 2}, metadata: {}, status: {count: 0, phase: Up}}`), false},
		"a status that the update may store": {update(spec, `{spec: {size: 1}, metadata: {}, status: {phase: Down}}`), false},
		"an equal status beside any spec":    {update(status, `{metadata: {}, status: {count: 0, phase: Up}}`), true},
		"a zero that a Go type shows anyway": {update(typedStatus, `{metadata: {}, status: {count: 0, phase: Up}}`), false},
		"a patch of that zero":               {patch(typedStatus, `{status: {count: 0}}`), false},
		"a patch beside that zero":           {patch(typedStatus, `{status: {phase: Up}}`), true},
		"a strategic patch":                  {noop.Patch(spec, types.StrategicMergePatchType, parse(`{spec: {size: 1}}`)), false},
		"an apply, which takes ownership":    {noop.Apply(spec, parse(`{spec: {size: 1}}`), "us", false, ""), false},
	} {
		if got := tt.intent.Restates(cached); got != tt.want {
			t.Errorf("%s: got %t, want %t", name, got, tt.want)
		}
	}
}

func TestHowLongANoOpIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const first = `{spec: {size: 1, default: x}, status: {phase: Up}}`
		m, write := noop.NewMemory(), noop.Patch(spec, types.StrategicMergePatchType, parse(`{spec: {size: 1}}`))
		want := func(what string, i noop.Intent, s noop.Stored, known bool) {
			t.Helper()
			if m.Knows(i, s) != known {
				t.Errorf("%s: known is %t", what, !known)
			}
		}
		want("before it was sent", write, stored("1", first), false)
		m.Add(write, stored("1", first))
		want("at that version, behind a transform", write, noop.Stored{Version: "1"}, true)
		want("at another, behind a transform", write, noop.Stored{Version: "2"}, false)
		want("after the status has moved", write, stored("2", `{spec: {size: 1, default: x}, status: {phase: Down}}`), true)
		want("after drift", write, stored("2", `{spec: {size: 2, default: x}, status: {phase: Up}}`), false)
		want("another patch", noop.Patch(spec, types.StrategicMergePatchType, parse(`{spec: {size: "1"}}`)), stored("1", first), false)
		want("another object", noop.Patch(noop.Target{Object: "v"}, types.StrategicMergePatchType, parse(`{spec: {size: 1}}`)), stored("1", first), false)
		time.Sleep(10*time.Minute + time.Second)
		want("once a new default may apply", write, stored("1", first), false)
	})
}

func TestAZeroIsKnownUntilSomeoneRemovesIt(t *testing.T) {
	const (
		owned   = `{metadata: {managedFields: [{subresource: status, fieldsV1: {"f:status": {"f:ready": {}}}}]}, status: {ready: false}}`
		removed = `{metadata: {managedFields: []}, status: {ready: false}}`
	)
	m, write := noop.NewMemory(), noop.Update(typedStatus, parse(`{metadata: {}, status: {ready: false}}`), parse(removed))
	if write.SettledBy(func() object.Map { return parse(`{status: {ready: true}}`) }) || !write.SettledBy(func() object.Map { return parse(owned) }) {
		t.Error("only an answer that has the zero settles its write")
	}
	m.Add(write, stored("2", owned))
	if !m.Knows(write, stored("3", owned)) || m.Knows(write, stored("3", removed)) {
		t.Error("the write is a no-op exactly while its zero has an owner")
	}
}
