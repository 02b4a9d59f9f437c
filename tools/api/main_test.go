package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const released = `package shop

import "time"

const Limit = 3

type Size uint

const Small Size = 1

type Order struct {
	Due  time.Time
	note string
}

func (o *Order) Cancel(reason string) error { return nil }

func First[T comparable](items ...T) T { return items[0] }

var Express = option{}

type option struct{}

func (option) Apply(*Order) {}
`

func TestHoldsAModuleToItsRecord(t *testing.T) {
	for name, test := range map[string]struct {
		old, new string
		// check and update are parts of the errors without and with -update.
		check, update string
	}{
		"a private change passes": {old: "note string", new: "note, gift string"},
		"an addition must be recorded": {
			old: "const Limit", new: "const Floor = 1\nconst Limit", check: "Floor: added",
		},
		"a removal is never recorded": {
			old: "const Limit = 3", new: "", check: "Limit: removed", update: "Limit: removed",
		},
		"a changed signature fails": {
			old: "reason string", new: "reason int", check: "Cancel: changed", update: "Cancel: changed",
		},
		"a changed constant fails": {
			old: "Size = 1", new: "Size = 2", check: "Small: value changed", update: "Small: value changed",
		},
		"a narrower constraint fails": {
			old: "T comparable", new: "T ~int", check: "First: changed", update: "First: changed",
		},
		"a struct that stops being comparable fails": {
			old: "note string", new: "note []string", check: "old is comparable, new is not", update: "old is comparable, new is not",
		},
		"a lost method of an unexported type fails": {
			old: "func (option) Apply(*Order) {}", new: "", check: "Apply: removed", update: "Apply: removed",
		},
		"an internal type is never recorded": {
			old: `import "time"`, new: "import \"time\"\nimport \"example.com/shop/internal/till\"\nvar Till till.Till",
			check: "Till: added", update: "shows a type of example.com/shop/internal/till",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			write(t, dir, "go.mod", "module example.com/shop\n\ngo 1.26.0\n")
			write(t, dir, "api/README", "")
			write(t, dir, "internal/till/till.go", "package till\n\ntype Till int\n")
			write(t, dir, "shop.go", released)
			wantError(t, run(dir, true), "")

			write(t, dir, "shop.go", strings.Replace(released, test.old, test.new, 1))
			wantError(t, run(dir, false), test.check)
			wantError(t, run(dir, true), test.update)
			if test.update == "" {
				wantError(t, run(dir, false), "")
			} else {
				wantError(t, run(dir, false), test.check)
			}
		})
	}
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || err != nil && !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want %q", err, part)
	}
}
