package diagnose

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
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

func loggers(out *bytes.Buffer) map[string]logr.Logger {
	return map[string]logr.Logger{
		"zap's JSON":    zap.New(zap.WriteTo(out)),
		"zap's console": zap.New(zap.WriteTo(out), zap.UseDevMode(true)),
		"klog":          textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(out))),
		"slog's text":   logr.FromSlogHandler(slog.NewTextHandler(out, nil)),
		"slog's JSON":   logr.FromSlogHandler(slog.NewJSONHandler(out, nil)),
	}
}

// Before MergeFor, the library logged this line beside the error.
func TestALineOfObserveModeNamesItsObject(t *testing.T) {
	const detail = `not merged (observe-only): it would have merged, but merging is only being observed; "ci" changed metadata.labels[a]`
	var out bytes.Buffer
	for name, logger := range loggers(&out) {
		logger = logger.WithValues("controller", "web", "controllerKind", "Web", "namespace", "ops", "name", "owner", "reconcileID", "r1")
		for _, want := range []logscan.Object{{Resource: "Deployment.apps", Namespace: "shop", Name: "web"}, {Resource: "Barn.example.com", Name: "north"}} {
			out.Reset()
			logger.Info("An update would have been merged", "kind", want.Resource, "object", types.NamespacedName{Namespace: want.Namespace, Name: want.Name}, "detail", detail)
			_, report := explain(t, out.String(), nil)
			check(t, name, report, verdict{OtherFields, Certain, "ci", "labels[a]"})
			if got := report.Groups[0].Object; got != want {
				t.Errorf("%s: got %+v from %s", name, got, &out)
			}

			plural := strings.Replace(strings.ToLower(want.Resource), ".", "s.", 1)
			logger.Error(errors.New(strings.TrimSpace(stale(plural, want.Name))+": "+detail), "Reconciler error")
			entries, report := explain(t, out.String(), nil)
			if len(entries) != 1 || entries[0].Resource != plural || report.Groups[0].Object.Namespace != want.Namespace {
				t.Errorf("%s: got %+v from %s", name, entries, &out)
			}
		}
	}
}

func TestReportsFromRealLoggers(t *testing.T) {
	var out bytes.Buffer
	odd := report.Sort{Name: "yet-to-come", Message: "a write is at fault", Cure: `Use "truce.Mutate", at: once, kind=x.`}
	findings := []report.Finding{
		{Sort: report.LostUpdate, Kind: "Widget.shop.example.com", Object: types.NamespacedName{Namespace: "orchard", Name: "pear"},
			Fields: []object.Path{{"status", "conditions", "Ready"}, {"spec", "size"}}, Writers: []string{"auditor"}},
		{Sort: odd, Kind: "Node", Object: types.NamespacedName{Name: "worker-1"}, Rule: "yet-to-come"},
	}
	want := []LibraryReport{
		{Sort: "lost-update", Object: logscan.Object{Resource: "Widget.shop.example.com", Namespace: "orchard", Name: "pear"}, Summary: "A" + report.LostUpdate.Message[1:] + ".",
			Fields: []string{findings[0].Fields[0].String(), "spec.size"}, OtherWriters: []string{"auditor"}, Cure: report.LostUpdate.Cure},
		{Sort: odd.Name, Object: logscan.Object{Resource: "Node", Name: "worker-1"}, Summary: "A write is at fault.", Rule: "yet-to-come", Cure: odd.Cure},
	}
	for name, logger := range loggers(&out) {
		out.Reset()
		logger = logger.WithValues("controller", "widget", "object", klog.KRef("shop", "owner"))
		logger.Info("Truce: started", "mode", "merge")
		for _, f := range findings {
			report.NewLog().Add(logr.NewContext(t.Context(), logger), f)
		}
		for _, form := range []string{"%s", "[pod/op-7d9f-abcde/manager] 2026-03-04T10:15:01Z %s", `{"log":%q,"stream":"stderr"}`} {
			var log strings.Builder
			for line := range strings.Lines(out.String()) {
				fmt.Fprintf(&log, form+"\n", line)
			}
			_, got := explain(t, log.String(), nil)
			if diff := cmp.Diff(want, got.Reports, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(LibraryReport{}, "Count", "FirstAt", "At")); diff != "" || got.Total() > 0 {
				t.Fatalf("%s: %d conflicts in\n%s(-want +got):\n%s", name, got.Total(), &log, diff)
			}
			if at := got.Reports[0].At; !strings.Contains(at, "library_test.go:") {
				t.Errorf("%s: got the call site %q", name, at)
			}
		}
	}
}

// The reconciler logs its conflict and returns it, and the library logs a report and its requeue.
func TestTheLogOfAnOperatorThatUsesTruce(t *testing.T) {
	for cause, theirs := range map[Cause]func(*corev1.Service){
		OtherFields: func(web *corev1.Service) { web.Labels = map[string]string{"team": "a"} },
		Overtaken:   func(web *corev1.Service) { web.Spec.Selector["app"] = "b" },
	} {
		t.Run(string(cause), func(t *testing.T) {
			s := newStage(t)
			options := s.ManagerOptions()
			options.Logger = zap.New(zap.WriteTo(s), zap.UseDevMode(true))
			mgr, err := truce.NewManager(s.Config, options)
			s.must(err)
			var raced atomic.Bool
			s.must(ctrl.NewControllerManagedBy(mgr).Named("web").For(&corev1.Service{}).Complete(truce.Reconciler(
				reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
					var web corev1.Service
					if err := mgr.GetClient().Get(ctx, request.NamespacedName, &web); err != nil || raced.Swap(true) {
						return reconcile.Result{}, err
					}
					edited := s.live(ctx)
					theirs(edited)
					if err := s.as("kubectl-edit").Update(ctx, edited); err != nil {
						return reconcile.Result{}, err
					}
					err := ready(ctx, mgr.GetClient(), &web)
					ctrl.LoggerFrom(ctx).Error(err, "Status not saved")
					return reconcile.Result{}, err
				}))))
			s.Start(mgr)
			s.Eventually(func() error {
				if log := s.logged(); !strings.Contains(log, "Requeueing") {
					return fmt.Errorf("no requeue in:\n%s", log)
				}
				return nil
			})

			_, got := explain(t, s.logged(), nil)
			check(t, s.logged(), got, verdict{cause, Certain, "kubectl-edit", "Truce gave the rule"})
			advice := got.Groups[0].FixWithTruce
			if got.Total() != 1 || len(got.Reports) != 1 || !strings.Contains(advice, "nothing failed") || !strings.Contains(advice, "log call") ||
				strings.Contains(advice, "MergeFor") != (cause == OtherFields) {
				t.Errorf("got %+v from\n%s", got, s.logged())
			}
		})
	}
}
