package truce_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce"
)

func TestTheManualQuotesWhatIsPrinted(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	edited := w.DeepCopy()
	edited.Spec.Color = "blue"
	must(t, o.Client.Update(t.Context(), edited, client.FieldOwner("kubectl-edit")))

	var printed []string
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { printed = append(printed, line) }, funcr.Options{}))
	w.Status.Phase = "Ready"
	desired := o.widget("w")
	desired.Spec.Color = "green"
	for _, err := range []error{o.c.Status().Update(ctx, w), truce.Apply(ctx, o.c, desired, client.FieldOwner(ourManager))} {
		if err == nil {
			t.Fatal("a write has succeeded")
		}
		printed = append(printed, err.Error())
	}

	for _, quote := range slices.Concat(quotes(t, "docs/troubleshooting.md"), quotes(t, "docs/apply.md")) {
		if !slices.ContainsFunc(printed, quote.MatchString) {
			t.Errorf("nothing printed matches %s:\n%s", quote, strings.Join(printed, "\n"))
		}
	}
}

// quotes returns a page's blocks of text as patterns, in which … stands for anything.
func quotes(t *testing.T, name string) (patterns []*regexp.Regexp) {
	t.Helper()
	page, err := os.ReadFile(name)
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```text\\s(.*?)```").FindAllSubmatch(page, -1) {
		text := regexp.QuoteMeta(strings.Join(strings.Fields(string(block[1])), " "))
		patterns = append(patterns, regexp.MustCompile(strings.ReplaceAll(text, "…", ".*")))
	}
	if len(patterns) == 0 {
		t.Fatalf("%s quotes nothing", name)
	}
	return patterns
}
