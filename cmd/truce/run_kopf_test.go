//go:build external && kopf && linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"syscall"
)

// These need kopf in PATH, installed without the packages kubernetes and pykube-ng.
func init() {
	runCases["kopf in a Pod, with the token elsewhere"] = func(r *runRig) { testRunKopf(r, ":", "", "--service-account-dir", "account") }
	runCases["kopf in a Pod, with a login handler"] = func(r *runRig) {
		testRunKopf(r, "cp account/* $dir", "@kopf.on.login()\ndef login(**kwargs):\n    return kopf.login_with_kubeconfig(**kwargs)\n")
	}
}

// kopfOperator makes a child, and then waits for a line. kopf adds its finalizer after that, from the copy that it had before.
const kopfOperator = `
import importlib.util, json, socket, subprocess, sys
import kopf

assert not importlib.util.find_spec("kubernetes"), "this kopf would log in by the package kubernetes"
resolve = socket.getaddrinfo

def loopback_only(host, *args, **kwargs):
    assert host == "127.0.0.1", host
    return resolve(host, *args, **kwargs)

socket.getaddrinfo = loopback_only
is_parent = lambda name, **_: name == "w"

@kopf.on.startup()
def configure(settings, **_):
    # The account may not list namespaces or CRDs, which kopf would retry for a minute.
    settings.scanning.disabled = True

@kopf.on.event("widgets", when=lambda name, type, **_: name == "w" and type is None)
def first_seen(**_):
    child = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "child"}}
    subprocess.run(["kubectl", "create", "--validate=false", "-f", "-"], input=json.dumps(child).encode(), stdout=sys.stderr, check=True)
    print("waiting", flush=True)
    sys.stdin.readline()

@kopf.on.delete("widgets", when=is_parent)
def deleted(**_):
    pass
`

func testRunKopf(r *runRig, mounts, login string, flags ...string) {
	r.write("handlers.py", kopfOperator+login)
	r.enterPod(mounts)
	// No event arrives, so a handler's write that was held would never return.
	p := r.start(slices.Concat(flags, []string{"--lag", "1h", "--hold", "2h", "--", "kopf", "run", "--standalone", "--namespace", r.Namespace, "handlers.py"})...)
	r.wantIn(p.line(), "waiting")
	r.edit(r.widget(), "backup", `{"metadata": {"finalizers": ["test.example/backup"]}}`)
	fmt.Fprintln(p.stdin)
	// Old releases merge-patch the whole list, and later ones lock by a JSON patch.
	outcome := regexp.MustCompile(`truce: (422|lost update prevented) on patch of widgets.*"backup" changed metadata.finalizers`)
	r.Eventually(func() error {
		if !outcome.MatchString(p.stderr()) {
			return errors.New(p.stderr())
		}
		return nil
	})
	r.wantStored("test.example/backup")
	r.must(syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	_ = p.cmd.Wait() // It is killed.
}
