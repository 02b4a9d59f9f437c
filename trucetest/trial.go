package trucetest

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
)

const maxTrialLog = 256 << 10

// A trial is a test whose failure and log are kept instead of reported. With
// subtests, every failing seed would print, and no more would run at once than
// there are cores.
type trial struct {
	testing.TB
	ctx context.Context

	mu       sync.Mutex
	failures []string
	log      strings.Builder
	cleanups []func()
	helpers  map[string]bool
}

// runTrial returns the first failure, as later ones mostly follow from it.
func runTrial(parent testing.TB, test func(testing.TB)) (failure, log string) {
	ctx, cancel := context.WithCancel(parent.Context())
	t := &trial{TB: parent, ctx: ctx, helpers: map[string]bool{}}
	t.protect(func() { test(t) })
	cancel()
	for cleanup := t.popCleanup(); cleanup != nil; cleanup = t.popCleanup() {
		t.protect(cleanup)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.failures) > 0 {
		failure = t.failures[0]
	}
	return failure, t.log.String()
}

// protect runs f on a goroutine that FailNow or a panic may end.
func (t *trial) protect(f func()) {
	var running sync.WaitGroup
	running.Go(func() {
		defer func() {
			if value := recover(); value != nil {
				t.fail(fmt.Sprintf("panic: %v\n%s", value, debug.Stack()))
			}
		}()
		f()
	})
	running.Wait()
}

func (t *trial) popCleanup() (cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last := len(t.cleanups) - 1; last >= 0 {
		cleanup, t.cleanups = t.cleanups[last], t.cleanups[:last]
	}
	return cleanup
}

func (t *trial) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *trial) Context() context.Context { return t.ctx }

func (t *trial) Helper() {
	var caller [1]uintptr
	runtime.Callers(2, caller[:])
	frame, _ := runtime.CallersFrames(caller[:]).Next()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.helpers[frame.Function] = true
}

// fail records message under the line of the nearest caller that is no helper.
func (t *trial) fail(message string) {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	self, more := frames.Next()
	t.mu.Lock()
	defer t.mu.Unlock()
	for more {
		var frame runtime.Frame
		if frame, more = frames.Next(); frame.File != self.File && !t.helpers[frame.Function] {
			if strings.HasSuffix(frame.File, "_test.go") {
				message = fmt.Sprintf("%s:%d: %s", filepath.Base(frame.File), frame.Line, message)
			}
			break
		}
	}
	t.failures = append(t.failures, strings.TrimSuffix(message, "\n"))
}

func (t *trial) Failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.failures) > 0
}

func (t *trial) Fail()                             { t.fail("Fail was called") }
func (t *trial) Error(args ...any)                 { t.fail(fmt.Sprintln(args...)) }
func (t *trial) Errorf(format string, args ...any) { t.fail(fmt.Sprintf(format, args...)) }
func (t *trial) FailNow()                          { t.Fatal("FailNow was called") }
func (t *trial) Fatal(args ...any)                 { t.Error(args...); runtime.Goexit() }
func (t *trial) Fatalf(format string, args ...any) { t.Errorf(format, args...); runtime.Goexit() }

// A scenario that skipped some schedules would pass without having met them.
func (t *trial) SkipNow()             { t.Fatal("an explored scenario cannot skip") }
func (t *trial) Skip(...any)          { t.SkipNow() }
func (t *trial) Skipf(string, ...any) { t.SkipNow() }

func (t *trial) Log(args ...any)                 { fmt.Fprintln(t, args...) }
func (t *trial) Logf(format string, args ...any) { t.Log(fmt.Sprintf(format, args...)) }
func (t *trial) Output() io.Writer               { return t }

func (t *trial) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.log.Len() < maxTrialLog {
		t.log.Write(p)
	}
	return len(p), nil
}
