package ansible

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

// Runtime returns the runtime of role and playbook watches, for one [operator.Run].
func Runtime(o Options) operator.Runtime {
	shared := &services{options: o}
	return operator.Runtime{
		Name:            "ansible",
		Marks:           []string{"role", "playbook"},
		ReconcilePeriod: 10 * time.Hour,
		MetricsAddress:  ":8443",
		ProbeAddress:    ":6789",
		Substitute:      substitute,
		Load: func(e *operator.Entry) (operator.Handler, error) {
			w, err := readWatch(e, o)
			if err = errors.Join(err, shared.prepare(e)); err != nil {
				return nil, err
			}
			return &handler{watch: w, services: shared}, nil
		},
	}
}

var variable = regexp.MustCompile(`\$(\{[^{}]+\}|[A-Za-z_]\w*)`)

func substitute(text string) string {
	return variable.ReplaceAllStringFunc(text, func(use string) string {
		if value, ok := os.LookupEnv(strings.Trim(use, "${}")); ok {
			return value
		}
		return use
	})
}

const defaultArtifacts = 20

// A watch is the part of an entry that is Ansible's.
type watch struct {
	main, cleanup play
	// finalizer is empty if there is no cleanup.
	finalizer string

	manageStatus, watchClusterScoped, watchAnnotations, ownApplied bool
	conversion
	blacklist []schema.GroupVersionKind

	workers, verbosity, maxArtifacts int
	timeout                          time.Duration
}

// A play is what to run, and the watch's variables for it.
type play struct {
	target
	// vars are YAML documents, of which later ones win.
	vars [][]byte
	// credentials are the values in vars that no report may show.
	credentials []string
}

func readWatch(e *operator.Entry, o Options) (*watch, error) {
	w := &watch{manageStatus: true, conversion: conversion{snakeCase: true, markUnsafe: true}, timeout: o.runTimeout}
	operator.Key(e, "manageStatus", &w.manageStatus)
	operator.Key(e, "watchClusterScopedResources", &w.watchClusterScoped)
	operator.Key(e, "watchAnnotationsChanges", &w.watchAnnotations)
	operator.Key(e, "ownAppliedObjects", &w.ownApplied)
	operator.Key(e, "snakeCaseParameters", &w.snakeCase)
	operator.Key(e, "markUnsafe", &w.markUnsafe)
	operator.Key(e, "allowAnsibleVars", &w.allowed)
	operator.Key(e, "blacklist", &w.blacklist)
	w.workers = kindSetting(e, "MAX_CONCURRENT_RECONCILES", 1, math.MaxInt32, kindSetting(e, "WORKER", 1, math.MaxInt32, 0))
	w.verbosity = kindSetting(e, "ANSIBLE_VERBOSITY", 0, maxVerbosity, o.verbosity)

	operator.Key(e, "maxRunnerArtifacts", &w.maxArtifacts)
	w.maxArtifacts = cmp.Or(w.maxArtifacts, defaultArtifacts)

	var problems []error
	if text := ""; operator.Key(e, "runTimeout", &text) {
		var err error
		if w.timeout, err = operator.ParseDuration(text); err != nil {
			problems = append(problems, fmt.Errorf("runTimeout: %w", err))
		}
	}

	var main playKeys
	operator.Key(e, "playbook", &main.Playbook)
	operator.Key(e, "role", &main.Role)
	operator.Key(e, "vars", &main.Vars)
	if main.Playbook == "" && main.Role == "" {
		problems = append(problems, errors.New("role and playbook are both empty"))
	}
	var err error
	w.main, err = main.over(play{}, e, o)
	return w, errors.Join(append(problems, err, w.readFinalizer(e, o))...)
}

func (w *watch) readFinalizer(e *operator.Entry, o Options) error {
	var given struct {
		Name     string `yaml:"name"`
		playKeys `yaml:",inline"`
		Unknown  map[string]yaml.Node `yaml:",inline"`
	}
	if !operator.Key(e, "finalizer", &given) {
		return nil
	}
	for key := range given.Unknown {
		e.Warnf("ignoring the key %q in finalizer, which has only name, playbook, role and vars", key)
	}
	switch {
	case len(validation.IsQualifiedName(given.Name)) > 0:
		return fmt.Errorf("finalizer: name %q is not one such as example.com/cleanup", given.Name)
	case given.Playbook == "" && given.Role == "" && given.Vars.IsZero():
		return errors.New("finalizer: add playbook, role or vars, or deletion would run what creation does")
	}
	var err error
	w.finalizer = given.Name
	if w.cleanup, err = given.over(w.main, e, o); err != nil {
		return fmt.Errorf("finalizer: %w", err)
	}
	return nil
}

type playKeys struct {
	Playbook string    `yaml:"playbook"`
	Role     string    `yaml:"role"`
	Vars     yaml.Node `yaml:"vars"`
}

// over returns base with what the keys say.
func (k playKeys) over(base play, e *operator.Entry, o Options) (play, error) {
	var err error
	switch {
	case k.Playbook != "":
		base.target, err = findPlaybook(e.Path(k.Playbook))
	case k.Role != "":
		base.target, err = findRole(k.Role, o, e.Path)
	}
	if err != nil || k.Vars.IsZero() || k.Vars.ShortTag() == "!!null" {
		return base, err
	}
	// Decoding refuses aliases that loop or multiply, before they are expanded.
	var vars map[string]any
	if k.Vars.Decode(&vars) != nil {
		return base, errors.New("vars: expected a map of variables")
	}
	base.credentials = slices.Concat(base.credentials, redact.Credentials(vars))
	document, err := yaml.Marshal(withoutAliases(&k.Vars))
	base.vars = append(slices.Clip(base.vars), document)
	return base, err
}

// withoutAliases lets node stand alone. It stays YAML so that Ansible reads each
// value as it would in a playbook.
func withoutAliases(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return withoutAliases(node.Alias)
	}
	result := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value}
	for _, child := range node.Content {
		result.Content = append(result.Content, withoutAliases(child))
	}
	return result
}

// kindSetting reads the environment variable PREFIX_KIND_GROUP.
func kindSetting(e *operator.Entry, prefix string, least, most, otherwise int) int {
	name := strings.ToUpper(strings.ReplaceAll(prefix+"_"+e.Kind.Kind+"_"+e.Kind.Group, ".", "_"))
	// A shell cannot set a name with a hyphen.
	text := cmp.Or(os.Getenv(name), os.Getenv(strings.ReplaceAll(name, "-", "_")))
	if text == "" {
		return otherwise
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		e.Warnf("ignoring %s, which is not a number from %d to %d", name, least, most)
		return otherwise
	}
	return n
}
