package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// BuildTruce builds the command of this checkout in dir, and returns its path.
func BuildTruce(ctx context.Context, dir string) (string, error) {
	binary := filepath.Join(dir, "truce")
	cmd := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/truce-k8s/truce/cmd/truce")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("building truce, which needs the checkout's go.work: %w", err)
	}
	return binary, nil
}

// An Operator is a running "truce operator".
type Operator struct {
	cmd *exec.Cmd
	log string
}

// StartOperator runs the binary truce with only the variables in env. Its log is
// kept in the kubeconfig's folder.
func StartOperator(ctx context.Context, truce, kubeconfig string, env []string, flags ...string) (*Operator, error) {
	o := &Operator{log: filepath.Join(filepath.Dir(kubeconfig), "operator.log")}
	log, err := os.Create(o.log)
	if err != nil {
		return nil, err
	}
	o.cmd = exec.CommandContext(ctx, truce, append([]string{"operator", "--kubeconfig", kubeconfig, "--health-probe-bind-address", "0"}, flags...)...)
	o.cmd.Env, o.cmd.Stdout, o.cmd.Stderr = append([]string{}, env...), log, log
	return o, errors.Join(o.cmd.Start(), log.Close())
}

// PID returns the process's ID.
func (o *Operator) PID() int { return o.cmd.Process.Pid }

// Stop interrupts the operator and waits for it to exit.
func (o *Operator) Stop() error {
	return errors.Join(o.cmd.Process.Signal(os.Interrupt), o.cmd.Wait())
}

// LogLines returns the lines of the log so far that match pattern.
func (o *Operator) LogLines(pattern *regexp.Regexp) (lines []string, err error) {
	log, err := os.ReadFile(o.log)
	for line := range strings.Lines(string(log)) {
		if pattern.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines, err
}
