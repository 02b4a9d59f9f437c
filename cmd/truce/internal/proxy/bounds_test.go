package proxy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/wire"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

const newestBytes, supersededBytes = 32 << 20, 16 << 20

func keyNamed(name string) Key { return Key{Resource: configMaps.GroupResource(), Name: name} }

func TestBusyObjectsDoNotEvictAQuietOne(t *testing.T) {
	s, filler := newVersionStore(newestBytes), strings.Repeat("x", 512<<10)
	add := func(name string, version int) {
		s.add(configMaps, wire.ParseBody("", fmt.Appendf(nil,
			`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q, "resourceVersion": "%d"}, "data": {"a": "%s"}}`, name, version, filler)), "")
	}
	add("quiet", 1)
	for version := 2; version < 100; version++ {
		add(fmt.Sprint("busy", version%3), version)
	}
	if len(s.of(keyNamed("quiet"))) != 1 || s.superseded.bytes > supersededBytes {
		t.Errorf("the quiet object is gone, or %d bytes of old versions are kept", s.superseded.bytes)
	}
	for version := 100; version < 200; version++ {
		add(fmt.Sprint("many", version), version)
	}
	if len(s.of(keyNamed("quiet"))) != 0 || s.newest.bytes > newestBytes {
		t.Errorf("%d bytes of newest versions are kept", s.newest.bytes)
	}
}

func TestAForgottenWriteStillPreventsAMerge(t *testing.T) {
	o := newOwnVersions()
	o.record(keyNamed("first"), "10")
	for i := range maxOwnObjects {
		o.record(keyNamed(fmt.Sprint(i)), fmt.Sprint(100+i))
	}
	for base, want := range map[string]merge.Rule{"9": merge.NoBase, "10": ""} {
		if got := o.between(t.Context(), keyNamed("first"), base, "50", time.Now()); got != want {
			t.Errorf("from version %s: got %q, want %q", base, got, want)
		}
	}
}

func TestALostWriteIsSuspectUntilItCanNoLongerLand(t *testing.T) {
	o, key := newOwnVersions(), keyNamed("m")
	o.record(key, "")
	soon, late := time.Now(), time.Now().Add(2*commitWindow)
	for _, step := range []struct {
		base, newest string
		asked        time.Time
		want         merge.Rule
	}{{"1", "2", soon, merge.UnknownOutcome}, {"2", "3", late, merge.UnknownOutcome}, {"3", "4", late, ""}, {"2", "4", late, merge.UnknownOutcome}} {
		if got := o.between(t.Context(), key, step.base, step.newest, step.asked); got != step.want {
			t.Errorf("from %s to %s: got %q, want %q", step.base, step.newest, got, step.want)
		}
	}
}
