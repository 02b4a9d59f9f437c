package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var noticeName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)([.-][\w.-]*)?$`)

// thirdPartyNotices returns the licence texts of Go and of the modules in the
// command, which most of them ask a binary to carry.
func thirdPartyNotices(goCommand func(args ...string) ([]byte, error)) ([]byte, error) {
	listed, err := goCommand("list", "-deps", "-f", `{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}{{"\t"}}{{.Dir}}{{end}}{{end}}`, command)
	if err != nil {
		return nil, err
	}
	goroot, err := goCommand("env", "GOROOT")
	if err != nil {
		return nil, err
	}
	modules := strings.FieldsFunc(string(listed), func(r rune) bool { return r == '\n' })
	slices.Sort(modules)

	var text bytes.Buffer
	for _, line := range append([]string{"Go\t" + string(goroot)}, slices.Compact(modules)...) {
		module, dir, _ := strings.Cut(line, "\t")
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
			return e.IsDir() || !noticeName.MatchString(e.Name()) || filepath.Ext(e.Name()) == ".go"
		})
		if len(entries) == 0 {
			return nil, fmt.Errorf("%s has no licence file in %s, so it may not be shipped", module, dir)
		}
		for _, entry := range entries {
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(&text, "==== %s: %s\n\n%s\n", module, entry.Name(), content)
		}
	}
	return text.Bytes(), nil
}
