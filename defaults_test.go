package truce_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

func TestNoUpdateIsMergedUnlessItsKindIsNamed(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]truce.Option{
		"by default":        nil,
		"for another kind":  {truce.MergeFor(&corev1.ConfigMap{})},
		"under DependsOn":   {truce.DependsOn(&widget{}, "status.phase")},
		"under ObserveOnly": {truce.MergeFor(&widget{}), truce.ObserveOnly()},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t, opts...)
			o.frozenWidget()
			ctx, found := logging(t.Context())
			var site string
			for round, key := range []string{"team", "team", "paused"} {
				w := o.get("w")
				o.rival(w, label(key, fmt.Sprint(round)))
				w.Spec.Size = 1
				site = nextLine()
				refused(t, o.c.Update(ctx, w), "observe-only")
			}
			equal(t, "the size", o.stored("w").Spec.Size, 0)
			equal(t, "the reports", found.summary(), []string{"refusal [metadata.labels[team]] [rival]", "refusal [metadata.labels[paused]] [rival]"})
			equal(t, "the call site, and that MergeFor is named", fmt.Sprint((*found)[0].At, strings.Contains((*found)[0].Cure, "truce.MergeFor")), site+"true")
			o.wantRequests(traffic, 2*3)
		})
	}
}

func TestWhatIsNotMergedEvenUnderMergeFor(t *testing.T) {
	t.Parallel()
	t.Run("an adoption past a change of labels", func(t *testing.T) {
		o := start(t, truce.Independent(&widget{}, "metadata.labels[pool]"))
		w := o.frozenWidget(label("pool", "a"))
		o.rival(w, label("pool", "none"))
		refused(t, o.update(w.DeepCopy(), controlledBy("pool-a")), "adoption")
		must(t, o.update(w, increment))
		refused(t, o.update(w, controlledBy("pool-a")), "adoption")
	})
	t.Run("an object that has left the cache", func(t *testing.T) {
		o := startWith(t, func(options *manager.Options) {
			options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"shard": "a"})
		}, merging)
		w := o.frozenWidget(label("shard", "a"))
		o.rival(w, label("shard", "b"))
		refused(t, o.update(w, increment), "left-scope")
	})
}

func TestAWriterIsNamedOnlyOnEvidence(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget(label("old", "yes"))
	must(t, o.update(w, finalizers("example.com/ours")))
	must(t, o.update(o.get("w"), increment))
	o.rival(w, func(w *widget) { w.Labels, w.Finalizers = nil, nil })
	conflict := refused(t, o.update(w, color("blue")), "unknown-remover")
	equal(t, "the fields and writers", fmt.Sprint(conflict.Theirs, conflict.Managers), "[metadata.finalizers[example.com/ours] metadata.labels[old]] []")
}

func TestALockThatWasSetOnPurposeIsNotReported(t *testing.T) {
	t.Parallel()
	o := start(t)
	ctx, found := logging(t.Context())
	w := o.frozenWidget()
	o.rival(w, color("blue"))
	refused(t, o.c.Update(ctx, w, truce.Strict), "strict")
	refused(t, o.c.Patch(ctx, w, client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{})), "precondition")
	refused(t, o.c.Delete(ctx, w, client.Preconditions{ResourceVersion: &w.ResourceVersion}), "precondition")
	equal(t, "the reports", found.summary(), nil)
}

func TestTheLogSaysWhatIsOnAndWhatIsNotWrapped(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var lines []string
	o := startWith(t, func(options *manager.Options) {
		options.Logger = funcr.New(func(_, line string) {
			mu.Lock()
			defer mu.Unlock()
			if strings.Contains(line, `"msg"="Truce`) {
				lines = append(lines, line)
			}
		}, funcr.Options{})
	}, truce.MergeFor(&widget{}), truce.SkipUnchanged())
	var reconciled sync.WaitGroup
	reconciled.Add(2 * 3)
	r := reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		defer reconciled.Done()
		return reconcile.Result{}, o.c.Get(ctx, request.NamespacedName, &widget{})
	})
	o.Create(o.widget("a"), o.widget("b"), o.widget("c"))
	must(t, builder.ControllerManagedBy(o.mgr).Named("plain").For(&widget{}).Complete(r))
	must(t, builder.ControllerManagedBy(o.mgr).Named("wrapped").For(&widget{}).Complete(truce.Reconciler(r)))
	reconciled.Wait()
	o.stop()
	if len(lines) != 2 || !strings.Contains(lines[0], `"mergedKinds"=["Widget.test.truce.example"] "options"=["MergeFor" "SkipUnchanged"]`) ||
		!strings.Contains(lines[1], "is not wrapped") || !strings.Contains(lines[1], `"controller"="plain"`) {
		t.Errorf("got %s", strings.Join(lines, "\n"))
	}
}
