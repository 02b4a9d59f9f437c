package ansible

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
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
	access := h.newAccess(cr, p)
	defer access.grant.Revoke()
	if err := in.writeKubeconfig(access.grant.Config(), cr.GetNamespace()); err != nil {
		return outcome{}, err
	}

	life, end := h.lifetime(ctx)
	defer end()
	cmd, err := h.command(life, in, p, vars, min(setting(logger, cr, "verbosity", h.verbosity), maxVerbosity))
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

	complaint := access.secrets.Hide(stderr.String())
	out := h.judge(t, cmd.ProcessState, context.Cause(life), complaint, access.secrets)
	out.failure += h.unsafeHint(out.failure, vars)
	output := access.secrets.Hide(stdout.String()) + complaint
	if err := dir.record(id, output, cmd.ProcessState.ExitCode(), setting(logger, cr, "max-runner-artifacts", h.maxArtifacts)); err != nil {
		logger.Error(err, "Could not keep the run's output")
	}
	if h.logsOutput(cr) {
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
func (h *handler) judge(t *tally, state *os.ProcessState, stopped error, complaint string, known *redact.Secrets) outcome {
	out := outcome{requeue: t.requeue, completed: time.Now()}
	if t.ended {
		out.counts, out.failure = new(t.hosts["localhost"]), strings.Join(t.failed(known), "\n")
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
	if t.lastTask.Task != "" {
		t.lastTask.Message = out.failure
		out.failure = t.lastTask.describe(known)
	}
	return out
}

func (h *handler) logEvent(logger logr.Logger, e event, known *redact.Secrets) {
	level := h.options.logLevel()
	brief := e.Event == "task" || e.Event == "debug" || e.Event == "failed" || e.Event == "unreachable" || e.Event == "ignored"
	if e.Task == "" || level == logNothing || level == logTasks && !brief {
		return
	}
	fields := []any{"event", e.Event, "task", safe.Text(known.HideRendered(e.Task, e.Template))}
	if e.File != "" {
		fields = append(fields, "file", safe.Text(e.File))
	}
	for _, field := range [][2]string{{"message", e.Message}, {"stderr", e.Stderr}, {"stdout", e.Stdout}} {
		if field[1] != "" {
			fields = append(fields, field[0], safe.Text(known.Hide(field[1])))
		}
	}
	logger.Info("Ansible", fields...)
}

// logsOutput reports whether all that Ansible prints goes to the log. As in
// operator-sdk, asking for verbosity by annotation or by Ansible's own variable does that too.
func (h *handler) logsOutput(cr *unstructured.Unstructured) bool {
	// What does not parse is off.
	debug, _ := strconv.ParseBool(os.Getenv("ANSIBLE_DEBUG_LOGS"))
	annotated, _ := strconv.Atoi(cr.GetAnnotations()[annotationPrefix+"verbosity"])
	inherited, _ := strconv.Atoi(os.Getenv("ANSIBLE_VERBOSITY"))
	return debug || max(annotated, inherited) > 0 && h.options.logLevel() != logNothing
}

// setting reads a number from one of cr's annotations. Less than zero is zero.
func setting(logger logr.Logger, cr *unstructured.Unstructured, name string, otherwise int) int {
	text, ok := cr.GetAnnotations()[annotationPrefix+name]
	if !ok {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		logger.Info(fmt.Sprintf("Ignoring the annotation %s%s, which is not a number", annotationPrefix, name))
		return otherwise
	}
	return max(n, 0)
}
