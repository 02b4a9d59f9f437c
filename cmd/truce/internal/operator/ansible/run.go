package ansible

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// Of output, and of Ansible's own complaint, this much is kept from each end.
	outputKept    = 512 << 10
	complaintKept = 4 << 10
	// windUp is the end of the shutdown timeout that is kept for killing a run and saying so.
	windUp = 5 * time.Second
)

var (
	errTimeout  = errors.New("the run took too long")
	errShutdown = errors.New("the operator is shutting down")
)

// An outcome is how a run ended.
type outcome struct {
	// failure has a line for each cause, and no secret. It is empty on success.
	failure string
	// requeue is what requeue_after asked for, or zero.
	requeue time.Duration
	// interrupted means that shutdown ended the run, which is no verdict on it.
	interrupted bool
	// counts are localhost's. They are nil if the recap was not reached.
	counts    *counts
	completed time.Time
}

// run runs p once. An error means that it did not begin.
func (h *handler) run(ctx context.Context, cr *unstructured.Unstructured, p play, vars []byte) (outcome, error) {
	id, dir := newRunID(), h.folderOf(client.ObjectKeyFromObject(cr))
	logger := log.FromContext(ctx).WithValues("run", id)
	temp, err := os.MkdirTemp(h.private, string(cr.GetUID())+"-")
	if err != nil {
		return outcome{}, err
	}
	defer os.RemoveAll(temp)
	in := input(temp)
	access := h.newAccess(cr)
	defer access.grant.Revoke()
	if err := in.writeKubeconfig(access.grant.Config(), cr.GetNamespace()); err != nil {
		return outcome{}, err
	}

	life, end := h.lifetime(ctx)
	defer end()
	cmd, err := h.command(life, in, p, vars, setting(logger, cr, "verbosity", maxVerbosity, h.verbosity))
	if err != nil {
		return outcome{}, err
	}
	stdout, stderr := &capture{limit: outputKept}, &capture{limit: complaintKept}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	t, err := execute(life, cmd, func(e event) { h.logEvent(logger, e, access.secrets) })
	if err != nil {
		return outcome{}, err
	}
	access.grant.Revoke()

	complaint := access.secrets.hide(stderr.String())
	out := h.judge(t, cmd.ProcessState, context.Cause(life), complaint)
	out.failure = access.secrets.hide(out.failure)
	output := access.secrets.hide(stdout.String()) + complaint
	if err := dir.record(id, output, cmd.ProcessState.ExitCode(), setting(logger, cr, "max-runner-artifacts", math.MaxInt32, h.maxArtifacts)); err != nil {
		logger.Error(err, "Could not keep the run's output")
	}
	if debugLogs() {
		for line := range strings.Lines(output) {
			logger.Info("Output", "line", safe.Text(strings.TrimSuffix(line, "\n")))
		}
	}
	recap := t.hosts["localhost"]
	logger.Info("Run ended", "generation", cr.GetGeneration(), "ok", recap.OK, "changed", recap.Changed, "exitCode", cmd.ProcessState.ExitCode())
	return out, nil
}

// lifetime ends at the run's timeout, or when shutdown has waited long enough.
func (h *handler) lifetime(ctx context.Context) (context.Context, func()) {
	life, cancel := context.WithCancelCause(h.open)
	allowed := h.c.Options.ShutdownTimeout
	go func() {
		var timeout, grace <-chan time.Time
		if h.timeout > 0 {
			timeout = time.After(h.timeout)
		}
		for stopping := ctx.Done(); life.Err() == nil; {
			select {
			case <-stopping:
				// At zero the operator exits at once, which ends h.open.
				if stopping = nil; allowed > 0 {
					grace = time.After(allowed - min(windUp, allowed/2))
				}
			case <-grace:
				cancel(errShutdown)
			case <-timeout:
				cancel(errTimeout)
			case <-life.Done():
			}
		}
	}()
	return life, func() { cancel(nil) }
}

// judge calls a run a success only if both its recap and its exit code do.
func (h *handler) judge(t *tally, state *os.ProcessState, stopped error, complaint string) outcome {
	out := outcome{requeue: t.requeue, completed: time.Now()}
	if t.ended {
		out.counts, out.failure = new(t.hosts["localhost"]), strings.Join(t.failed(), "\n")
	}
	switch {
	case out.failure != "" || t.ended && state.Success():
		return out
	case errors.Is(stopped, errShutdown):
		out.interrupted = true
		return out
	case errors.Is(stopped, errTimeout):
		out.failure = fmt.Sprintf("the run was ended at its timeout of %s", h.timeout)
	default:
		if _, after, found := strings.Cut(complaint, "ERROR"); found {
			complaint = strings.TrimLeft(after, "!]: ")
		}
		out.failure = strings.TrimSuffix(fmt.Sprintf("ansible-playbook did not finish (%s): %s", state, strings.TrimSpace(complaint)), ": ")
	}
	if t.lastTask != "" {
		out.failure = describe(t.lastTask, out.failure)
	}
	return out
}

func (h *handler) logEvent(logger logr.Logger, e event, known *secrets) {
	level := strings.ToLower(h.options.logEvents)
	brief := e.Event == "task" || e.Event == "debug" || e.Event == "failed" || e.Event == "unreachable" || e.Event == "ignored"
	if e.Task == "" || level == logNothing || level == logTasks && !brief {
		return
	}
	fields := []any{"event", e.Event, "task", safe.Text(known.hide(e.Task))}
	if e.Message != "" {
		fields = append(fields, "message", safe.Text(known.hide(e.Message)))
	}
	logger.Info("Ansible", fields...)
}

// setting reads a number from one of cr's annotations.
func setting(logger logr.Logger, cr *unstructured.Unstructured, name string, most, otherwise int) int {
	text, ok := cr.GetAnnotations()[annotationPrefix+name]
	if !ok {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		logger.Info(fmt.Sprintf("Ignoring the annotation %s%s, which is not a number from 0 to %d", annotationPrefix, name, most))
		return otherwise
	}
	return n
}
