package ansible

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
)

const (
	maxVerbosity = 7
	// sidecarPort is where sidecars written for operator-sdk look for the proxy.
	sidecarPort = 8888
	unsetPort   = -1

	logTasks      = "tasks"
	logEverything = "everything"
	logNothing    = "nothing"
)

// Options are the settings of all Ansible watches. [Options.AddFlags] says what
// each means, and sets the defaults.
type Options struct {
	injectOwner                bool
	verbosity                  int
	rolesPath, collectionsPath string
	args                       string
	logEvents                  string
	runTimeout                 time.Duration
	runnerDir                  string
	proxyPort, metricPort      int
	tokenless                  bool

	// In tests, these stand in for ansible-playbook and TMPDIR.
	program, tempRoot string
}

// AddFlags adds the flags of operator-sdk's ansible-operator, and those it lacks.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.injectOwner, "inject-owner-ref", true, "mark what a playbook creates as its custom resource's")
	flags.IntVar(&o.verbosity, "ansible-verbosity", 2, "how many -v to give ansible-playbook, from 0 to 7")
	flags.StringVar(&o.rolesPath, "ansible-roles-path", "", "replace ANSIBLE_ROLES_PATH by `PATHS`")
	flags.StringVar(&o.collectionsPath, "ansible-collections-path", "", "replace ANSIBLE_COLLECTIONS_PATH by `PATHS`")
	flags.StringVar(&o.args, "ansible-args", "", "further `ARGUMENTS` for ansible-playbook, quoted as in a shell")
	flags.StringVar(&o.logEvents, "ansible-log-events", logTasks, "what to log of a playbook: tasks, everything or nothing")
	flags.DurationVar(&o.runTimeout, "run-timeout", time.Hour, "end a playbook that runs for longer; 0 is never")
	flags.StringVar(&o.runnerDir, "runner-dir", "", "keep playbooks' output under `FOLDER` (default: a temporary one, removed at exit)")
	flags.IntVar(&o.proxyPort, "proxy-port", unsetPort, "the loopback `PORT` of the playbooks' API proxy; 0 picks a free one (default: 0, or 8888 with --proxy-without-token)")
	flags.Lookup("proxy-port").DefValue = "0" // The usage gives the default.
	flags.BoolVar(&o.tokenless, "proxy-without-token", false, "lend the operator's rights to every process that can reach --proxy-port, in plain HTTP")
	flags.IntVar(&o.metricPort, "osdk-metric-port", 5050, "the loopback `PORT` that osdk_metric posts to; 0 picks a free one")
}

func (o *Options) logLevel() string {
	if level := strings.ToLower(o.logEvents); level == logEverything || level == logNothing {
		return level
	}
	return logTasks
}

// warnings name the values that are out of range, which operator-sdk also runs with.
func (o *Options) warnings() (all []string) {
	if o.verbosity < 0 || o.verbosity > maxVerbosity {
		all = append(all, fmt.Sprintf("--ansible-verbosity is not from 0 to %d, so the nearest of those applies", maxVerbosity))
	}
	if o.logEvents != "" && !strings.EqualFold(o.logEvents, o.logLevel()) {
		all = append(all, "--ansible-log-events is not tasks, everything or nothing, so tasks applies")
	}
	return all
}

// quotedFlag matches the start of a line that quotes each word by itself.
var quotedFlag = regexp.MustCompile(`^'[^'\s]*'\s`)

// splitArgs drops a pair of single quotes around the whole line, as operator-sdk does.
// Its manual shows them in a Pod's args, where no shell removes them.
func splitArgs(line string) ([]string, error) {
	if len(line) > 1 && line[0] == '\'' && line[len(line)-1] == '\'' && !quotedFlag.MatchString(line) {
		line = line[1 : len(line)-1]
	}
	return splitWords(line)
}

// splitWords reads quotes and backslashes as a shell does, and expands nothing.
func splitWords(line string) ([]string, error) {
	var (
		words          []string
		word           strings.Builder
		quote          rune
		begun, escaped bool
	)
	for _, r := range line + " " {
		switch {
		case escaped:
			if quote == '"' && r != '"' && r != '\\' {
				word.WriteRune('\\')
			}
			word.WriteRune(r)
			escaped = false
		case r == '\\' && quote != '\'':
			escaped, begun = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, begun = r, true
		case quote != 0 || !unicode.IsSpace(r):
			word.WriteRune(r)
			begun = true
		case begun:
			words, begun = append(words, word.String()), false
			word.Reset()
		}
	}
	if begun {
		return nil, errors.New("it ends inside quotes, or in a backslash")
	}
	return words, nil
}
