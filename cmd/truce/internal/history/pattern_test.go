package history

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// observe plays writes such as "hpa=3" to spec.replicas, one every interval, and
// returns what the last is part of.
func observe(interval time.Duration, writes ...string) (fights []Fight, loop *Loop) {
	var p Patterns
	before := object.Map{"spec": object.Map{"replicas": "1"}}
	for i, write := range writes {
		manager, value, _ := strings.Cut(write, "=")
		after := object.Map{"spec": object.Map{}}
		if value != "" {
			after["spec"] = object.Map{"replicas": value}
		}
		author := merge.Author{Manager: manager, Time: time.Unix(1e9, 0).Add(time.Duration(i) * interval)}
		fights, loop = p.Observe(Step{Event: Changed, Author: author, Changes: merge.Diff(before, after)})
		before = after
	}
	return fights, loop
}

func TestFights(t *testing.T) {
	for writes, want := range map[string][]Fight{
		"hpa=3 argo=1 hpa=3":        {{"spec.replicas", [2]string{"hpa", "argo"}, 3}},
		"hpa=3 argo=1 hpa=3 argo=1": {{"spec.replicas", [2]string{"argo", "hpa"}, 4}},
		"= argo=1 =":                {{"spec.replicas", [2]string{"", "argo"}, 3}},
		"hpa=3 argo=1 hpa=4 argo=1": {{"spec.replicas", [2]string{"argo", "hpa"}, 4}},
		"hpa=3 argo=1":              nil,
		"hpa=3 hpa=1 hpa=3 hpa=1":   nil,
		"hpa=2 argo=3 hpa=4 argo=5": nil,
	} {
		got, _ := observe(time.Minute, strings.Fields(writes)...)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", writes, diff)
		}
	}
}

func TestHotLoops(t *testing.T) {
	var writes []string
	for i := range LoopWrites {
		writes = append(writes, "op="+strconv.Itoa(i+2))
	}
	if _, loop := observe(100*time.Millisecond, writes...); !cmp.Equal(loop, &Loop{[]string{"spec.replicas"}}) {
		t.Errorf("got %+v", loop)
	}
	if _, loop := observe(100*time.Millisecond, writes[1:]...); loop != nil {
		t.Errorf("a short burst is a loop: %+v", loop)
	}
	if _, loop := observe(2*time.Second, writes...); loop != nil {
		t.Errorf("a heartbeat is a loop: %+v", loop)
	}
}
