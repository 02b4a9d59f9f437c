package check

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func manifestsOf(t *testing.T, text string) []manifest {
	t.Helper()
	manifests, err := decodeManifests("test", []byte(text))
	must(t, err)
	return manifests
}

func testReset(t *testing.T, c *cluster) {
	must(t, c.reset(t.Context()))
	for _, m := range manifestsOf(t, `
{apiVersion: v1, kind: Namespace, metadata: {name: made}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: made, name: held, finalizers: [example.com/forever]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {changed: "yes"}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
`) {
		must(t, c.apply(t.Context(), c.client, m))
	}
	class := key{resource: schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}, name: "truce-stand-in"}
	must(t, c.objects(class).Delete(t.Context(), class.name, metav1.DeleteOptions{}))
	for c.observer.get(class) != nil || c.observer.get(key{schema.GroupResource{Resource: "pods"}, namespace, "db-0"}) == nil {
		must(t, c.awaitTick(t.Context()))
	}

	must(t, c.reset(t.Context()))
	live := c.observer.snapshot().live
	for k, obj := range live {
		if base := c.baseline[k]; base == nil {
			t.Errorf("%v is left", k)
		} else if !isLease(k.resource, obj) && !maps.EqualFunc(fieldsOf(base, nil, nil), fieldsOf(obj, nil, nil), sameField) {
			t.Errorf("%v is %v, want %v", k, obj, base)
		}
	}
	if len(live) != len(c.baseline) {
		t.Errorf("there are %d objects, want %d", len(live), len(c.baseline))
	}
}
