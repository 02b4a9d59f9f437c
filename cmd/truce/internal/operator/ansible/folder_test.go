//go:build unix

package ansible

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAStartRemovesOnlyTheFoldersOfDeadOperators(t *testing.T) {
	root := t.TempDir()
	start := func() (vars string, lock *os.File) {
		dir, lock, err := makePrivateFolder(root)
		must(t, err)
		t.Cleanup(func() { _ = lock.Close() })
		return writeFile(t, filepath.Join(dir, "run", "vars-0.yml"), "password: hunter2"), lock
	}
	bystander := writeFile(t, filepath.Join(root, "other", "file"), "")
	must(t, os.Symlink(filepath.Dir(bystander), filepath.Join(root, privatePrefix+"link")))
	living, _ := start()
	killed, lock := start()
	must(t, lock.Close()) // The system does that for a process that is killed.
	start()
	for path, want := range map[string]bool{bystander: true, living: true, killed: false} {
		_, err := os.Stat(path)
		same(t, path+" exists", err == nil, want)
	}
}
