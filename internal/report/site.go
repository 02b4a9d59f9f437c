package report

import (
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"
)

// libraries are the packages that pass a call on. Its author is further up the stack.
var libraries = []string{
	"github.com/truce-k8s/truce.", "github.com/truce-k8s/truce/internal/",
	"sigs.k8s.io/controller-runtime/", "k8s.io/client-go/", "k8s.io/apimachinery/", "net/http.", "runtime.",
	"github.com/fluxcd/pkg/runtime/patch.", "sigs.k8s.io/cluster-api/util/patch.",
}

func inLibrary(frame runtime.Frame) bool {
	return !strings.HasSuffix(frame.File, "_test.go") &&
		slices.ContainsFunc(libraries, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) })
}

// callers yields the frames of this goroutine, innermost first.
func callers() iter.Seq[runtime.Frame] {
	var stack [96]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	return func(yield func(runtime.Frame) bool) {
		for {
			if frame, more := frames.Next(); !yield(frame) || !more {
				return
			}
		}
	}
}

// CallSite returns the file and line of the user's code that made the call, or "" if no such code is on the stack.
func CallSite() string {
	for frame := range callers() {
		if !inLibrary(frame) {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
