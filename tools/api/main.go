// Command api holds a module's public packages to their record: a file for each,
// with its declarations as Go. It fails on any difference that apidiff finds.
// With -update it records additions, and still fails on an incompatible change.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/exp/apidiff"
)

func main() {
	update := flag.Bool("update", false, "record compatible changes")
	dir := flag.String("module", ".", "the module's `folder`, whose record is in api/")
	flag.Parse()
	if err := run(*dir, *update); err != nil {
		fmt.Fprintln(os.Stderr, "api:", err)
		os.Exit(1)
	}
}

func run(dir string, update bool) error {
	recorded, current, err := load(dir)
	if err != nil {
		return err
	}
	report := apidiff.ModuleChanges(recorded, current)
	var breaks, additions []string
	for _, change := range report.Changes {
		if change.Compatible {
			additions = append(additions, change.Message)
		} else {
			breaks = append(breaks, change.Message)
		}
	}
	switch {
	case len(breaks) > 0:
		return errors.New("these changes break programs that use the recorded API:\n\t" + strings.Join(breaks, "\n\t"))
	case len(additions) > 0 && !update:
		return errors.New("these additions are not recorded; if they are meant to stay for good, run \"make api\":\n\t" + strings.Join(additions, "\n\t"))
	case !update:
		return nil
	}
	for _, pkg := range current.Packages {
		text, err := declarations(pkg)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, recordFolder, path.Base(pkg.Path())+recordSuffix), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}
