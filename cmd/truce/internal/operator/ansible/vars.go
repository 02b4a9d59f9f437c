package ansible

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// maxDepth keeps a resource well inside Python's limit on recursion.
const maxDepth = 100

var errTooDeep = fmt.Errorf("the resource is nested more than %d levels deep", maxDepth)

// A conversion turns a resource into extra variables.
type conversion struct {
	snakeCase, markUnsafe bool
	// allowed are the variables named ansible_* that a spec may set.
	allowed []string
}

// extraVars returns a YAML document. JSON would not do: Ansible has no way to
// mark a key there, and gives keys such as __ansible_vault a meaning.
func (c conversion) extraVars(cr *unstructured.Unstructured) ([]byte, error) {
	whole := maps.Clone(cr.Object)
	spec, ok := whole["spec"].(map[string]any)
	if !ok {
		spec = map[string]any{}
		whole["spec"] = spec
	}
	vars := maps.Clone(spec)
	if c.snakeCase {
		vars, _ = withSnakeKeys(spec).(map[string]any)
	}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		// Extra variables outrank all others, so ansible_python_interpreter and
		// its kin would let the resource's author choose what is executed.
		if c.markUnsafe && strings.HasPrefix(name, "ansible_") && !slices.Contains(c.allowed, name) {
			return nil, fmt.Errorf("spec would set the variable %.100q, and such names control Ansible itself: remove the field, or list the name under allowAnsibleVars in the watch", name)
		}
	}
	kind := cr.GroupVersionKind()
	name := strings.NewReplacer(".", "_", "-", "_").Replace("_" + kind.Group + "_" + strings.ToLower(kind.Kind))
	vars["ansible_operator_meta"] = map[string]any{"name": metaText(cr.GetName()), "namespace": metaText(cr.GetNamespace())}
	vars[name], vars[name+"_spec"] = whole, spec
	return c.appendValue(nil, vars, 0)
}

// safeText is a string that is not marked unsafe.
type safeText string

// dnsName matches every name of a custom resource or namespace. It can hold no template and no quote.
var dnsName = regexp.MustCompile(`^[a-z0-9.-]*$`)

// metaText leaves a name unmarked, so that a role can put it in a condition. Some
// built-in kinds, such as Role, allow any name.
func metaText(name string) any {
	if dnsName.MatchString(name) {
		return safeText(name)
	}
	return name
}

// refusedAsUnsafe matches Ansible's complaint, before and from ansible-core 2.19.
var refusedAsUnsafe = regexp.MustCompile(`marked as unsafe|untrusted template`)

// unsafeHint returns a line to add to the failure of a run that had vars, or "".
func (c conversion) unsafeHint(failure string, vars []byte) string {
	const cure = " To allow that, set markUnsafe: false in the watch, which lets whoever can write the resource run code as the operator."
	switch {
	case !c.markUnsafe || failure == "":
		return ""
	case refusedAsUnsafe.MatchString(failure):
		return "\nText from the resource is marked unsafe, and cannot be put in a condition by {{ }}: name the variable without braces." + cure
	case bytes.Contains(vars, []byte("{{")) || bytes.Contains(vars, []byte("{%")):
		return "\nThe resource holds a template, which was not evaluated." + cure
	}
	return ""
}

// withSnakeKeys converts keys at every level. Of two that come out the same, the
// one that was in snake case already wins, as it sorts last.
func withSnakeKeys(value any) any {
	switch value := value.(type) {
	case map[string]any:
		converted := make(map[string]any, len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			converted[snakeCase(key)] = withSnakeKeys(value[key])
		}
		return converted
	case []any:
		converted := make([]any, len(value))
		for i, item := range value {
			converted[i] = withSnakeKeys(item)
		}
		return converted
	}
	return value
}

func (c conversion) appendValue(out []byte, value any, depth int) (_ []byte, err error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	switch value := value.(type) {
	case map[string]any:
		out = append(out, '{')
		for _, key := range slices.Sorted(maps.Keys(value)) {
			// Only an explicit key may be longer than 1024 characters.
			out = append(appendText(append(out, "? "...), key, c.markUnsafe && (depth > 0 || !plainName.MatchString(key))), " : "...)
			if out, err = c.appendValue(out, value[key], depth+1); err != nil {
				return nil, err
			}
			out = append(out, ",\n "...)
		}
		return append(out, '}'), nil
	case []any:
		out = append(out, '[')
		for _, item := range value {
			if out, err = c.appendValue(out, item, depth+1); err != nil {
				return nil, err
			}
			out = append(out, ", "...)
		}
		return append(out, ']'), nil
	case string:
		return appendText(out, value, c.markUnsafe), nil
	case safeText:
		return appendText(out, string(value), false), nil
	case float64:
		return fmt.Appendf(out, `!!float "%g"`, value), nil // Untagged, 1e+21 would be text.
	case nil:
		return append(out, "null"...), nil
	}
	return fmt.Append(out, value), nil
}

// plainName matches the names of variables that need no mark, as they cannot be templates.
var plainName = regexp.MustCompile(`^\w+$`)

// otherType matches the text that YAML 1.1 gives another type, and nothing with a
// brace. From ansible-core 2.19, !unsafe undoes quotes: "007" would become 7.
var otherType = regexp.MustCompile(`^(?i:|[~=!&*]|<<|null|true|false|yes|no|on|off|[-+]?\.(inf|nan)|` +
	`[-+]?([0-9.][0-9_.:]*(e[-+][0-9]+)?|0x[0-9a-f_]+|0b[01_]+)|\d{4}-\d\d?-\d\d?([t \t][-+0-9:. \tz]*)?)\n?$`)

// appendText relies on Go's escapes all being YAML's too.
func appendText(out []byte, text string, unsafe bool) []byte {
	if unsafe && !otherType.MatchString(text) {
		out = append(out, "!unsafe "...)
	}
	return strconv.AppendQuoteToASCII(out, text)
}
