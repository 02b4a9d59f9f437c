package operator

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/safe"
)

const maxFileSize = 1 << 20

// A File is a watches file that has been read and checked.
type File struct {
	Watches []Watch
	// Warnings each name their file, line and entry.
	Warnings []string
}

// A Watch is the part of an entry that all runtimes have.
type Watch struct {
	Kind schema.GroupVersionKind
	// WatchesDependents is the key watchDependentResources.
	WatchesDependents bool

	selector labels.Selector
	period   time.Duration
	place    string
	runtime  Runtime
	handler  Handler
}

// String says what the watch runs, for which resources.
func (w Watch) String() string {
	text := fmt.Sprintf("%s %s: %s", w.Kind.GroupVersion(), w.Kind.Kind, w.runtime.Name)
	if !w.selector.Empty() {
		text += ", for " + w.selector.String()
	}
	return text
}

// A Describer is a [Handler] that can tell how it understood its entry.
type Describer interface {
	// Describe returns a line for each setting. They hold no secret.
	Describe() []string
}

// Describe returns a line for each of the watch's settings under o.
func (w Watch) Describe(o Options) (lines []string) {
	period := "never"
	if d := w.periodUnder(o); d > 0 {
		period = d.String()
	}
	lines = []string{"reconcile period: " + period}
	if describer, ok := w.handler.(Describer); ok {
		lines = append(lines, describer.Describe()...)
	}
	return lines
}

// periodUnder returns how often the watch's resources are reconciled, or zero for never.
func (w Watch) periodUnder(o Options) time.Duration {
	return max(0, cmp.Or(w.period, o.ReconcilePeriod, w.runtime.ReconcilePeriod))
}

// ControllerName labels the watch's metrics, log lines and Events.
func (w Watch) ControllerName() string { return strings.ToLower(w.Kind.Kind) + "-controller" }

// Load reads the watches file at path. Its error has a line for each mistake.
func Load(path string, runtimes ...Runtime) (*File, error) {
	nodes, err := readEntries(path)
	if err != nil {
		return nil, safe.Error(err)
	}
	var (
		file     File
		problems []error
		first    = map[schema.GroupVersionKind]int{}
	)
	for i, node := range nodes {
		entry := &Entry{file: path, number: i + 1, line: node.Line}
		watch, err := loadEntry(entry, node, runtimes)
		if err != nil {
			entry.problems = append(entry.problems, err)
		}
		if number, repeated := first[entry.Kind]; repeated && entry.Kind.Kind != "" {
			entry.problems = append(entry.problems, fmt.Errorf("entry %d has the same group, version and kind", number))
		} else {
			first[entry.Kind] = entry.number
		}
		for _, problem := range entry.problems {
			problems = append(problems, safe.Error(fmt.Errorf("%s: %w", entry.place(), problem)))
		}
		for _, warning := range entry.warnings {
			file.Warnings = append(file.Warnings, safe.Text(warning))
		}
		file.Watches = append(file.Watches, watch)
	}
	if len(problems) > 0 {
		// A misspelt key is often why another is missing.
		for _, warning := range file.Warnings {
			problems = append(problems, errors.New(warning))
		}
		return nil, errors.Join(problems...)
	}
	return &file, nil
}

// readEntries returns the items of every document in the file.
func readEntries(path string) ([]*yaml.Node, error) {
	data, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("reading the watches file: %w", err)
	}
	var entries []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w%s", path, plainly(err), pasteHint(data))
		}
		switch root := document.Content[0]; {
		case root.Kind == yaml.SequenceNode:
			entries = append(entries, root.Content...)
		case root.ShortTag() != "!!null":
			return nil, fmt.Errorf(`%s:%d: expected a list of watches, each beginning with "- "`, path, root.Line)
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s: the file has no watches", path)
	}
	return entries, nil
}

// pasteHint names what copying from a web page leaves in a file, as the parser does not.
func pasteHint(data []byte) string {
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		return "; remove the Markdown fence around the text"
	case bytes.Contains(data, []byte("\u00a0")):
		return "; the file has no-break spaces, which must be plain ones"
	}
	return ""
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxFileSize:
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	// The parser knows UTF-16 only by its byte order mark.
	case len(data) > 1 && data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	case len(data) > 1 && data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	}
	return data, nil
}

func loadEntry(e *Entry, node *yaml.Node, runtimes []Runtime) (Watch, error) {
	if err := node.Decode(&e.unread); err != nil {
		return Watch{}, plainly(err)
	}
	runtime, runtimeErr := runtimeOf(e, runtimes)
	if runtime.Substitute != nil {
		for key, value := range e.unread {
			e.unread[key] = *substituted(&value, runtime.Substitute, map[*yaml.Node]*yaml.Node{})
		}
	}
	watch := Watch{WatchesDependents: true, runtime: runtime}
	readShared(e, &watch)
	if runtimeErr != nil {
		return watch, runtimeErr
	}
	var err error
	watch.handler, err = runtime.Load(e)
	for _, key := range slices.Sorted(maps.Keys(e.unread)) {
		e.Warnf("ignoring the key %q, which %s watches do not have", key, runtime.Name)
	}
	return watch, err
}

func runtimeOf(e *Entry, runtimes []Runtime) (Runtime, error) {
	var marks []string
	var found []Runtime
	for _, runtime := range runtimes {
		marks = append(marks, runtime.Marks...)
		if slices.ContainsFunc(runtime.Marks, func(key string) bool { _, ok := e.find(key); return ok }) {
			found = append(found, runtime)
		}
	}
	switch len(found) {
	case 0:
		return Runtime{}, fmt.Errorf("nothing to run: add the key %s", strings.Join(marks, " or "))
	case 1:
		return found[0], nil
	default:
		return Runtime{}, fmt.Errorf("it has keys of both %s and %s watches: keep one sort", found[0].Name, found[1].Name)
	}
}

// substituted copies node, since an anchor can be shared with other entries.
// done keeps aliases as aliases, so that the decoder's limit on them applies.
func substituted(node *yaml.Node, substitute func(string) string, done map[*yaml.Node]*yaml.Node) *yaml.Node {
	if result, ok := done[node]; ok || node == nil {
		return result
	}
	result := *node
	done[node] = &result
	if node.Kind == yaml.ScalarNode {
		if result.Value = substitute(node.Value); result.Value != node.Value && node.Style == 0 {
			result.Tag = "" // Unquoted, the new text decides the type.
		}
	}
	result.Alias, result.Content = substituted(node.Alias, substitute, done), nil
	for _, child := range node.Content {
		result.Content = append(result.Content, substituted(child, substitute, done))
	}
	return &result
}

func readShared(e *Entry, watch *Watch) {
	fail := func(format string, args ...any) { e.problems = append(e.problems, fmt.Errorf(format, args...)) }
	Key(e, "group", &e.Kind.Group)
	Key(e, "version", &e.Kind.Version)
	Key(e, "kind", &e.Kind.Kind)
	switch {
	case e.Kind.Version == "":
		fail("version is missing")
	case strings.Contains(e.Kind.Version, "/"):
		fail("version %q holds a group: give that as the key group", e.Kind.Version)
	}
	if e.Kind.Kind == "" {
		fail("kind is missing")
	} else if first := e.Kind.Kind[:1]; first != strings.ToUpper(first) {
		e.Warnf("kinds begin with a capital letter: did you mean %s?", strings.ToUpper(first)+e.Kind.Kind[1:])
	}
	watch.Kind, watch.place = e.Kind, e.place()
	Key(e, "watchDependentResources", &watch.WatchesDependents)

	var err error
	if period := ""; Key(e, "reconcilePeriod", &period) {
		if watch.period, err = parsePeriod(period); err != nil {
			fail("reconcilePeriod: %w", err)
		}
	}
	if watch.selector, err = readSelector(e); err != nil {
		fail("selector: %w", err)
	}
}

// ParseDuration reads a duration that is not negative.
func ParseDuration(text string) (time.Duration, error) {
	period, err := time.ParseDuration(text)
	if err != nil || period < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 30s or 1h", text)
	}
	return period, nil
}

// parsePeriod also takes a negative duration, which means never.
func parsePeriod(text string) (time.Duration, error) {
	if period, err := time.ParseDuration(text); err == nil && period < 0 {
		return never, nil
	}
	return ParseDuration(text)
}

func readSelector(e *Entry) (labels.Selector, error) {
	var given struct {
		Labels      map[string]string                 `yaml:"matchLabels"`
		Expressions []metav1.LabelSelectorRequirement `yaml:"matchExpressions"`
		Unknown     map[string]yaml.Node              `yaml:",inline"`
	}
	Key(e, "selector", &given)
	for _, key := range slices.Sorted(maps.Keys(given.Unknown)) {
		e.Warnf("ignoring the key %q in selector, which has only matchLabels and matchExpressions", key)
	}
	return metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchLabels: given.Labels, MatchExpressions: given.Expressions})
}
