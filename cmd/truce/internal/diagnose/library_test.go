package diagnose

import (
	"bytes"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

func TestRefusalsAsTheLibraryWritesThem(t *testing.T) {
	color, note := object.Path{"spec", "color"}, object.Path{"metadata", "annotations", "example.com/note"}
	many := []string{"a", "b", "c", "d", "e", "f"}
	for _, c := range []struct {
		refusal merge.Refusal
		want    refusal
	}{
		{merge.Refusal{Rule: merge.Strict}, refusal{Rule: "strict"}},
		{merge.Refusal{Rule: merge.NoBase, Managers: []string{"old one"}}, refusal{Rule: "no-base", Managers: []string{"old one"}}},
		{merge.Refusal{Rule: merge.SpecChanged, Theirs: []object.Path{color}}, refusal{Rule: "spec-changed", Theirs: []string{"spec.color"}}},
		{merge.Refusal{Rule: merge.WritesLabels, Ours: []object.Path{note}}, refusal{Rule: "writes-labels", Ours: []string{note.String()}}},
		{merge.Refusal{Rule: "yet-to-come", Managers: many, Theirs: []object.Path{note, color}, Ours: []object.Path{color}},
			refusal{"yet-to-come", many[:5], []string{note.String(), "spec.color"}, []string{"spec.color"}}},
	} {
		message := strings.TrimSpace(stale("pods", "p")) + ": " + c.refusal.String()
		logs := []string{message, fmt.Sprintf(`{"error":%q,"msg":"Reconciler error"}`, message), fmt.Sprintf(`{"error": %q, "msg": "failed"}`, message)}
		for width := 40; width <= 130; width++ {
			logs = append(logs, regexp.MustCompile(fmt.Sprintf(`(.{1,%d})( |$)`, width)).ReplaceAllString(strings.ReplaceAll(message, "old one", "old\x00one"), "$1\n"))
		}
		for _, log := range logs {
			_, report := explain(t, strings.ReplaceAll(log, "\x00", " "), nil)
			if len(report.Groups) != 1 || report.Total() != 1 {
				t.Fatalf("got %+v from\n%s", report, log)
			}
			if diff := cmp.Diff(fromRefusal(c.want), report.Groups[0].Finding); diff != "" {
				t.Fatalf("%s\n(-want +got):\n%s", log, diff)
			}
		}
	}
}

func TestReportsFromRealLoggers(t *testing.T) {
	var out bytes.Buffer
	want := []LibraryReport{
		{Sort: "lost-update", At: "widget.go:41", Object: logscan.Object{Resource: "Widget.shop.example.com", Namespace: "orchard", Name: "pear"},
			Fields: []string{"status.conditions[Ready]", "spec.size"}, OtherWriters: []string{"auditor"}, Cure: `Use "truce.Mutate", at: once, kind=x.`},
		{Sort: "refusal", At: "node.go:7", Object: logscan.Object{Resource: "Node", Name: "worker-1"}, Rule: "yet-to-come", Cure: "Read it again."},
	}
	for name, logger := range map[string]logr.Logger{
		"zap's JSON":    zap.New(zap.WriteTo(&out)),
		"zap's console": zap.New(zap.WriteTo(&out), zap.UseDevMode(true)),
		"klog":          textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&out))),
		"slog's text":   logr.FromSlogHandler(slog.NewTextHandler(&out, nil)),
	} {
		out.Reset()
		logger = logger.WithValues("controller", "widget", "object", klog.KRef("shop", "owner"))
		logger.Info("Truce: started", "mode", "merge")
		for _, r := range want {
			logger.Info("Truce: a write is at fault", "report", r.Sort, "at", r.At, "kind", r.Object.Resource, "object", klog.KRef(r.Object.Namespace, r.Object.Name).String(),
				"fields", r.Fields, "otherWriters", r.OtherWriters, "rule", r.Rule, "cure", r.Cure)
		}
		for _, form := range []string{"%s", "[pod/op-7d9f-abcde/manager] 2026-03-04T10:15:01Z %s", `{"log":%q,"stream":"stderr"}`} {
			var log strings.Builder
			for line := range strings.Lines(out.String()) {
				fmt.Fprintf(&log, form+"\n", line)
			}
			_, report := explain(t, log.String(), nil)
			if diff := cmp.Diff(want, report.Reports, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(LibraryReport{}, "Count", "FirstAt", "Summary")); diff != "" || report.Total() > 0 {
				t.Errorf("%s: %d conflicts in\n%s(-want +got):\n%s", name, report.Total(), &log, diff)
			}
		}
	}
}
