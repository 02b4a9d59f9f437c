package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/truce-k8s/truce/cmd/truce/internal/check/checktest"
	"github.com/truce-k8s/truce/internal/controlplane"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"truce": main, "kubectl-truce": main, "helm-operator": main, "ansible-operator": main, "widget-operator": checktest.Main})
}

// TestScripts runs testdata/script, where truce is this binary.
func TestScripts(t *testing.T) {
	// Scripts have no home folder, and so no cache of their own.
	assets, err := controlplane.Assets(t.Context(), controlplane.Options{StandIns: true, Progress: os.Stderr})
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("KUBEBUILDER_ASSETS", assets)
			samples, err := filepath.Abs("internal/check/checktest")
			env.Setenv("SAMPLES", samples)
			// A PATH with nothing but truce, whose folder testscript puts first.
			env.Setenv("TRUCE_PATH", filepath.SplitList(env.Getenv("PATH"))[0])
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"await":          awaitFile,
			"mode":           printMode,
			"server-version": printServerVersion,
		},
	})
}

// awaitFile waits until a file exists, or with "!" until it does not.
func awaitFile(ts *testscript.TestScript, gone bool, args []string) {
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(ts.MkAbs(args[0])); errors.Is(err, os.ErrNotExist) == gone {
			return
		}
	}
	ts.Fatalf("gave up waiting for %s", args[0])
}

func printMode(ts *testscript.TestScript, _ bool, args []string) {
	info, err := os.Stat(ts.MkAbs(args[0]))
	ts.Check(err)
	fmt.Fprintln(ts.Stdout(), info.Mode())
}

// printServerVersion asks the server of a kubeconfig. With "!", it must not answer.
func printServerVersion(ts *testscript.TestScript, down bool, args []string) {
	cfg, err := clientcmd.BuildConfigFromFlags("", ts.MkAbs(args[0]))
	ts.Check(err)
	version, err := discovery.NewDiscoveryClientForConfigOrDie(cfg).ServerVersion()
	if down != (err != nil) {
		ts.Fatalf("got version %v, error %v", version, err)
	}
	fmt.Fprintln(ts.Stdout(), version)
}
