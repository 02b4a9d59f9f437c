package merge_test

import (
	"fmt"
	"testing"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// BenchmarkKeyedList has a rival change every item of a list that managedFields key.
func BenchmarkKeyedList(b *testing.B) {
	version := func(list string, items int, value string, spec int64) object.Map {
		var all []any
		owned := object.Map{}
		for i := range items {
			all = append(all, object.Map{"type": fmt.Sprint(i), "status": "True", "value": value})
			owned[fmt.Sprintf(`k:{"type":"%d"}`, i)] = object.Map{"f:value": object.Map{}}
		}
		entry := object.Map{"manager": "rival", "fieldsV1": object.Map{"f:status": object.Map{"f:" + list: owned}}}
		return object.Map{"metadata": object.Map{"managedFields": []any{entry}}, "spec": object.Map{"size": spec}, "status": object.Map{list: all}}
	}
	for _, list := range []string{"members", "conditions"} {
		for _, items := range []int{500, 5000} {
			b.Run(fmt.Sprint(list, "/", items), func(b *testing.B) {
				write, theirs := merge.Write{Base: version(list, items, "a", 1), Ours: version(list, items, "a", 2)}, version(list, items, "b", 1)
				for b.Loop() {
					if result, refusal := merge.Merge(write, theirs, theirs); refusal != nil || len(result.Unseen[0].Managers) != 1 {
						b.Fatal(refusal)
					}
				}
			})
		}
	}
}
