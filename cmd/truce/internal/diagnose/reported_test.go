package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
)

func TestLogsFromBugReports(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/reported.txtar")
	if err != nil || len(archive.Files) == 0 {
		t.Fatal("no samples: ", err)
	}
	for pair := range slices.Chunk(archive.Files, 2) {
		log, want := pair[0], pair[1]
		t.Run(log.Name, func(t *testing.T) {
			_, report := explain(t, string(log.Data), nil)
			var got strings.Builder
			for _, g := range report.Groups {
				fmt.Fprintf(&got, "%d %s %s %s/%s/%s controller=%s writer=%s\n", g.Count, g.Type, g.Cause, g.Object.Resource, g.Object.Namespace, g.Object.Name, g.Controller, g.Writer)
			}
			if diff := cmp.Diff(string(want.Data), got.String()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
