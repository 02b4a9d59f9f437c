package ansible

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

const (
	privateDir  = 0o700
	privateFile = 0o600
)

const privatePrefix = "truce-ansible-runs-"

// makePrivateFolder returns a new folder in root, and its lock. It first removes those
// whose operator was killed, as they hold the variables and the output of its runs.
func makePrivateFolder(root string) (dir string, lock *os.File, err error) {
	entries, _ := os.ReadDir(root) // A root that cannot be listed may still take a new folder.
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), privatePrefix) {
			removeIfAbandoned(filepath.Join(root, entry.Name()))
		}
	}
	if dir, err = os.MkdirTemp(root, privatePrefix); err != nil {
		return "", nil, err
	}
	if lock, err = os.Open(dir); err != nil {
		return dir, nil, err
	}
	return dir, lock, lockFolder(lock)
}

func removeIfAbandoned(dir string) {
	folder, err := os.Open(dir)
	if err != nil {
		return // It is another user's.
	}
	defer folder.Close() //nolint:errcheck // Nothing was written to it.
	// An empty one may be so new that its operator has yet to lock it.
	if names, _ := folder.Readdirnames(1); len(names) > 0 && isAbandoned(folder) {
		os.RemoveAll(dir)
	}
}

// An input is the folder of a run's token, variables and temporary files. It
// lasts as long as the run, and is never under --runner-dir, which may be shared.
type input string

func (in input) path(name string) string { return filepath.Join(string(in), name) }

// writeKubeconfig gives the authority a file of its own. The Python client copies
// an inline one to TMPDIR, and in a lookup never removes the copy.
func (in input) writeKubeconfig(cfg *rest.Config, namespace string) error {
	const name = "run"
	data, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: cfg.Host, CertificateAuthority: in.path("ca.crt")}},
		AuthInfos:      map[string]*api.AuthInfo{name: {Token: cfg.BearerToken}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	})
	return errors.Join(err, os.WriteFile(in.path("ca.crt"), cfg.CAData, privateFile), os.WriteFile(in.path("kubeconfig"), data, privateFile))
}

// A folder holds what the runs of one resource leave:
//
//	artifacts/<run>/{stdout,rc}
//	artifacts/latest -> <run>
type folder string

// newRunID sorts by time.
func newRunID() string { return time.Now().UTC().Format("20060102T150405.000000000") }

// record stores a run's output, and keeps the newest keep runs, or all if that is not positive.
func (f folder) record(id, output string, code, keep int) error {
	artifacts := filepath.Join(string(f), "artifacts")
	run, latest := filepath.Join(artifacts, id), filepath.Join(artifacts, "latest")
	if err := os.MkdirAll(run, privateDir); err != nil {
		return err
	}
	os.Remove(latest)
	entries, err := os.ReadDir(artifacts)
	problems := []error{err}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.Name() == id })
	for ; keep > 0 && len(entries) >= keep; entries = entries[1:] {
		problems = append(problems, os.RemoveAll(filepath.Join(artifacts, entries[0].Name())))
	}
	return errors.Join(append(problems,
		os.WriteFile(filepath.Join(run, "stdout"), []byte(output), privateFile),
		os.WriteFile(filepath.Join(run, "rc"), []byte(strconv.Itoa(code)), privateFile),
		os.Symlink(id, latest),
	)...)
}
