package wire_test

import (
	"net/url"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/wire"
)

func TestShardSelectors(t *testing.T) {
	// FNV-1a gives 0xaf63dc4c8601ec8c for "a", and 0x85944171f73967e8 for "foobar".
	object := &metav1.ObjectMeta{UID: "a", Namespace: "foobar"}
	for selector, want := range map[string][2]bool{
		"": {true, true},
		"shardRange(object.metadata.uid, '0x8000000000000000', '0x10000000000000000')":                                               {true, true},
		"shardRange(object.metadata.uid, '0x0', '0xaf63dc4c8601ec8c')":                                                               {false, true},
		"shardRange(object.metadata.uid,'0x0','0x1') || shardRange(object.metadata.uid, '0xAF63DC4C8601EC8C', '0xb000000000000000')": {true, true},
		"shardRange(object.metadata.namespace, '0x85944171f73967e8', '0x85944171f73967e9')":                                          {true, true},
		"shardRange(object.metadata.name, '0x0', '0x1')":                                                                             {false, false},
	} {
		scope, err := wire.ParseScope(wire.Target{}, url.Values{"shardSelector": {selector}})
		if err != nil {
			t.Fatal(err)
		}
		if holds, known := scope.Holds(object, nil); [2]bool{holds, known} != want {
			t.Errorf("%q: holds %t and is known %t, want %v", selector, holds, known, want)
		}
	}
}
