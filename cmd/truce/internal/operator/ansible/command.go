package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/child"
)

// Ansible's own defaults, which a value in the environment would hide.
const (
	defaultCallbacks = "~/.ansible/plugins/callback:/usr/share/ansible/plugins/callback"
	defaultRoles     = "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles"
)

// command writes a run's files, and returns the command that reads it.
// Nothing of the resource is on the command line, which other users can see.
func (s *services) command(ctx context.Context, in input, p play, resourceVars []byte, verbosity int) (*exec.Cmd, error) {
	var problems []error
	write := func(name string, data []byte) string {
		problems = append(problems, os.WriteFile(in.path(name), data, privateFile))
		return in.path(name)
	}
	args := slices.Clone(s.args)
	if verbosity > 0 {
		args = append(args, "-"+strings.Repeat("v", verbosity))
	}
	if os.Getenv("ANSIBLE_INVENTORY") == "" {
		args = append(args, "-i", write("hosts.yml", inventory(in)))
	}
	for i, document := range slices.Concat([][]byte{resourceVars}, p.vars) {
		args = append(args, "-e", "@"+write(fmt.Sprintf("vars-%d.yml", i), document))
	}
	playbook := p.playbook
	if playbook == "" {
		playbook = write("role.yml", fmt.Appendf(nil, "- hosts: localhost\n  roles: [{role: %+q}]\n", p.roleName()))
	}
	cmd := exec.CommandContext(ctx, s.program, append(args, playbook)...)
	cmd.Env = s.environment(in, p.target)
	return cmd, errors.Join(problems...)
}

func inventory(in input) []byte {
	python := "{{ ansible_playbook_python }}"
	if venv := os.Getenv("VIRTUAL_ENV"); venv != "" {
		python = filepath.Join(venv, "bin", "python3")
	}
	return fmt.Appendf(nil, "all: {hosts: {localhost: {ansible_connection: local, ansible_python_interpreter: %+q, ansible_remote_tmp: %+q}}}\n",
		python, in.path("tmp"))
}

func (s *services) environment(in input, t target) []string {
	kubeconfig := in.path("kubeconfig")
	env := child.Environment(os.Environ(), kubeconfig, "")
	set := func(name, value string) {
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	// Roles read these, and K8S_AUTH_KUBECONFIG outranks them.
	set("KUBERNETES_SERVICE_HOST", os.Getenv("KUBERNETES_SERVICE_HOST"))
	set("KUBERNETES_SERVICE_PORT", os.Getenv("KUBERNETES_SERVICE_PORT"))
	set("K8S_AUTH_KUBECONFIG", kubeconfig)
	set("OSDK_METRIC_ADDRESS", s.metrics.url)
	// Shared between runs: the Python client keeps what discovery told it there.
	set("TMPDIR", s.temp)
	set("ANSIBLE_LOCAL_TEMP", in.path("tmp"))
	set("ANSIBLE_CALLBACK_PLUGINS", s.callbacks+":"+cmp.Or(os.Getenv("ANSIBLE_CALLBACK_PLUGINS"), defaultCallbacks))
	set("ANSIBLE_COLLECTIONS_PATH", s.options.collectionFolders())
	set("ANSIBLE_ROLES_PATH", s.options.roleFolders())
	if filepath.IsAbs(t.role) {
		set("ANSIBLE_ROLES_PATH", filepath.Dir(t.role)+":"+cmp.Or(s.options.roleFolders(), defaultRoles))
	}
	return env
}
