package main

import (
	"cmp"
	"encoding"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/cmd/truce/internal/check"
	"github.com/truce-k8s/truce/cmd/truce/internal/demo"
)

const recordFile = "testdata/released.txt"

var rewriteRecord = flag.Bool("record", false, "add new commands, flags and JSON keys to "+recordFile)

// TestRecord is apidiff for the command: each line of the record must stay true.
// Additions pass, and are recorded at a release.
func TestRecord(t *testing.T) {
	current := sets.Set[string]{}
	for _, program := range []string{"truce", "helm-operator", "ansible-operator"} {
		describeCommand(current, commandFor(program), program == "truce")
	}
	for output, root := range map[string]reflect.Type{
		"truce check":            reflect.TypeFor[check.Result](),
		"truce demo":             reflect.TypeFor[demo.Report](),
		"truce explain":          reflect.TypeFor[explainJSON](),
		"truce history (first)":  reflect.TypeFor[historyStartJSON](),
		"truce history":          reflect.TypeFor[historyStepJSON](),
		"truce history --owners": reflect.TypeFor[historyOwnersJSON](),
	} {
		describeJSON(current, "json "+output+": ", root)
	}

	text, err := os.ReadFile(recordFile)
	if err != nil {
		t.Fatal(err)
	}
	recorded := sets.New(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })...)
	if gone := sets.List(recorded.Difference(current)); len(gone) > 0 {
		t.Fatalf("scripts may rely on these, which are gone:\n%s", strings.Join(gone, "\n"))
	}
	if *rewriteRecord {
		if err := os.WriteFile(recordFile, []byte(strings.Join(sets.List(current), "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// describeCommand leaves defaults out, as some depend on the machine.
func describeCommand(lines sets.Set[string], cmd *cobra.Command, withFlags bool) {
	lines.Insert("command " + cmd.CommandPath())
	if withFlags {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			lines.Insert(fmt.Sprintf("flag %s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type()))
			if f.Shorthand != "" {
				lines.Insert(fmt.Sprintf("flag %s -%s is --%s", cmd.CommandPath(), f.Shorthand, f.Name))
			}
		})
	}
	for _, child := range cmd.Commands() {
		describeCommand(lines, child, withFlags)
	}
}

// describeJSON adds a line for each value below path. A key that is always there
// gets a second line, so that making it optional is a break.
func describeJSON(lines sets.Set[string], path string, t reflect.Type) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		describeJSON(lines, path, t.Elem())
	case kind == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		lines.Insert(path + " string")
	case kind == reflect.Slice || kind == reflect.Array:
		describeJSON(lines, path+"[]", t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous && name == "" {
				describeJSON(lines, path, field.Type)
			} else if field.IsExported() && name != "-" {
				key := path + "." + cmp.Or(name, field.Name)
				describeJSON(lines, key, field.Type)
				if !strings.Contains(options, "omit") {
					lines.Insert(key + " is always there")
				}
			}
		}
	case kind == reflect.Interface:
		lines.Insert(path + " any")
	case kind >= reflect.Int && kind <= reflect.Float64:
		lines.Insert(path + " number")
	default:
		lines.Insert(path + " " + kind.String())
	}
}
