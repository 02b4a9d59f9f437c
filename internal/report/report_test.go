package report_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
)

func TestWhatIsNews(t *testing.T) {
	var lines []string
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
	reports := report.NewLog()
	logs := func(sort report.Sort, fields ...object.Path) bool {
		before := len(lines)
		reports.Add(ctx, report.Finding{Sort: sort, Kind: "Widget", Object: types.NamespacedName{Name: "a\x1b[2J"}, Fields: fields})
		return len(lines) > before
	}
	_, file, line, _ := runtime.Caller(0)
	team, paused := object.Path{"metadata", "labels", "team"}, object.Path{"metadata", "annotations", "paused"}
	got := map[string]bool{
		"the first":            logs(report.Merge, team),
		"the same again":       logs(report.Merge, team),
		"a new field":          logs(report.Merge, team, paused),
		"an earlier one alone": logs(report.Merge, paused),
		"another sort":         logs(report.Refusal, team),
		"an owner":             logs(report.Merge, object.Path{"metadata", "ownerReferences", "uid-1"}),
		"another owner":        logs(report.Merge, object.Path{"metadata", "ownerReferences", "uid-2"}),
	}
	want := map[string]bool{
		"the first": true, "the same again": false, "a new field": true, "an earlier one alone": false, "another sort": true, "an owner": true, "another owner": false,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("logged (-want +got):\n%s", diff)
	}
	if at := fmt.Sprintf(`"at"="%s:%d"`, file, line-3); !strings.Contains(lines[0], at) || strings.Contains(lines[0], `"a\x1b`) {
		t.Errorf("got %s, want %s and no escape character", lines[0], at)
	}
	for key := range 1000 {
		logs(report.LostUpdate, object.Path{"data", fmt.Sprint(key)})
	}
	if len(lines) != 4+64 {
		t.Errorf("got %d lines, want 64 more for a key that is always new", len(lines))
	}
}
