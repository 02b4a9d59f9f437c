package logscan

import (
	"cmp"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Clues is what a record says around a message. Any of it may be missing.
type Clues struct {
	// Text is the whole record with its quoting undone. It may be large, and hold secrets.
	Text  string
	Stamp Stamp
	// Controller is the one that logged the record, or reported the Event.
	Controller Controller
	// Source is the pod or systemd unit that wrote the line.
	Source string
	// Object is the record's best indication of what was written.
	Object Object
	// Guessed is set if nothing names what was written, and Object is the one
	// that was being reconciled.
	Guessed bool
	// ReconcileID is controller-runtime's name for the run of the reconciler that logged the record.
	ReconcileID string
	// Caller is the file that logged the record, as klog gives it.
	Caller string
	// Repeats is set for an Event that stands for several.
	Repeats Repeats

	// namespaces has, for each key that gives a name, the namespace that a key beside it gives.
	namespaces map[string]string
}

// Repeats is how often an Event was recorded, and over how long.
type Repeats struct {
	Count int
	Over  time.Duration
}

// Controller is a controller as its log names it.
type Controller struct {
	Name string
	// Kind is the kind that it reconciles, which controller-runtime logs.
	Kind string
}

// Object names an object as far as a log does.
type Object struct {
	// Resource is a plural or a Kind, followed by its group if it has one.
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// maxClueText is how much of a record is searched for each message in it.
const maxClueText = 8 << 10

func startedController(text string) (Controller, bool) {
	if !strings.Contains(text, startMessage) {
		return Controller{}, false
	}
	c := readClues(text, record{}).Controller
	return c, c.Name != ""
}

// readClues reads the keys of a flattened record. Object is then the one being reconciled.
func readClues(text string, r record) Clues {
	clues := Clues{Text: text, Stamp: r.stamp, Source: strings.Clone(r.source)}
	if stamp, n := readStamp(text); n > 0 {
		clues.Stamp = clues.Stamp.or(stamp)
	}
	var k knownKeys
	for key, rest := range keys(text) {
		k.note(key, rest, &clues)
	}
	name := cmp.Or(k.controller, k.reporter, k.component)
	head := text[:min(len(text), 2*maxHeader)]
	if name == "" && hasAnyPrefix(head, "Warning  ", "Normal  ") {
		name = submatch(eventFrom, head)
	}
	if named := k.logger + " " + head; name == "" && (strings.Contains(named, "controller.") || strings.Contains(named, "controller/") || strings.Contains(named, "controllers")) {
		name = submatch(loggerName, named)
	}
	if name == "" && isKlog(head) {
		name = klogName(text)
	}
	// client-go's HandleError logs under this name for any controller.
	if k.logger != "UnhandledError" {
		name = cmp.Or(name, k.logger)
	}
	clues.Controller = Controller{strings.Clone(name), strings.Clone(k.controllerKind)}
	clues.Object = Object{strings.Clone(cmp.Or(qualified(k.controllerKind, k.controllerGroup), k.kind)), strings.Clone(cmp.Or(k.namespace, k.otherNamespace)), strings.Clone(k.name)}
	clues.ReconcileID, clues.Caller = strings.Clone(k.reconcileID), cmp.Or(klogCaller(head), callerFile(k.caller))
	clues.Repeats = Repeats{k.count, clues.Stamp.Time.Sub(cmp.Or(k.first, clues.Stamp.Time))}
	if before, after, ok := strings.Cut(head, " over "); ok {
		clues.Repeats = repeatsInTable(before, after)
	}
	return clues
}

// knownKeys holds the first value of each key that says something of a record.
type knownKeys struct {
	controller, reporter, component, logger, caller string
	controllerKind, controllerGroup, reconcileID    string
	kind, namespace, name                           string
	// otherNamespace is under a longer key, such as "podNamespace".
	otherNamespace string

	count int
	first time.Time

	// half is a name or a namespace that the next key may complete.
	half Object
}

func (k *knownKeys) note(key, rest string, clues *Clues) {
	var first *string
	half := k.half
	k.half = Object{}
	switch key {
	case "controller":
		first = &k.controller
	case "reportingComponent", "reportingController":
		first = &k.reporter
	case "component":
		first = &k.component
	case "logger":
		first = &k.logger
	case "caller":
		first = &k.caller
	case "controllerKind":
		first = &k.controllerKind
	case "controllerGroup":
		first = &k.controllerGroup
	case "reconcileID":
		first = &k.reconcileID
	case "kind", "Kind":
		if kind := leadingValue(rest); kind != "" && isCapital(kind[0]) && !notKinds[kind] {
			first = &k.kind
		}
	case "resource":
		if isResource(leadingValue(rest)) {
			first = &k.kind
		}
	case "count":
		k.count, _ = strconv.Atoi(leadingValue(rest)) // 0 if it is some other count
	case "firstTimestamp":
		stamp, _ := readStamp(strings.TrimLeft(rest, `"'`))
		k.first = stamp.Time
	case "ts", "time", "timestamp", "lastTimestamp", "lastObservedTime", "eventTime":
		stamp, _ := readStamp(strings.TrimLeft(rest, `"'`))
		clues.Stamp = clues.Stamp.refinedBy(stamp)
	case "namespace", "Namespace", "ns":
		first = &k.namespace
	case "name", "Name":
		first = &k.name
	default:
		if strings.HasSuffix(key, "amespace") {
			first = &k.otherNamespace
		} else if strings.HasSuffix(key, "ame") {
			first = new(string)
		}
	}
	if first == nil {
		return
	}
	value, isNamespaceKey := leadingValue(rest), first == &k.namespace || first == &k.otherNamespace
	// An owner reference has a key "controller" too.
	if notValues[value] || isNamespaceKey && !isNamespace(value) {
		return
	}
	*first = cmp.Or(*first, value)
	switch {
	case isNamespaceKey:
		k.half = Object{Namespace: value, Name: half.Name}
	case strings.HasSuffix(key, "ame"):
		k.half = Object{Namespace: half.Namespace, Name: value}
	}
	if k.half.Name != "" && k.half.Namespace != "" {
		if clues.namespaces == nil {
			clues.namespaces = map[string]string{}
		}
		clues.namespaces[k.half.Name], k.half = k.half.Namespace, Object{}
	}
}

// klogCaller returns the file in "E0304 10:15:01.120034 1 sync.go:88] ".
func klogCaller(head string) string {
	header, _, ok := strings.Cut(head, "] ")
	if !ok || !isKlog(header) {
		return ""
	}
	return callerFile(header[strings.LastIndexByte(header, ' ')+1:])
}

// klogName returns the logger's name from `] "a/b: message"` or `] a/b "msg"=`, as
// klog wrote it until 2023. An object's key looks the same, but the error repeats its name.
func klogName(text string) string {
	_, rest, _ := strings.Cut(text, "] ")
	name, after, _ := strings.Cut(rest, " ")
	name, quoted := strings.CutPrefix(name, `"`)
	name, colon := strings.CutSuffix(name, ":")
	if program, last := cutLast(name); isName(program) && isName(last) && (quoted && colon || hasShape(after, `"msg"=`)) && !strings.Contains(after, `"`+last) {
		return name
	}
	return ""
}

func callerFile(caller string) string {
	file, _, _ := strings.Cut(caller[strings.LastIndexByte(caller, '/')+1:], ":")
	return strings.Clone(file)
}

// repeatsInTable reads kubectl's "(x12 over 2d3h)", given the text on both sides of "over".
func repeatsInTable(before, after string) (r Repeats) {
	r.Count, _ = strconv.Atoi(before[strings.LastIndexByte(before, 'x')+1:]) // 0 for other text
	age, _, _ := strings.Cut(after, ")")
	if days, rest, ok := strings.Cut(age, "d"); ok {
		n, _ := strconv.Atoi(days)
		r.Over, age = time.Duration(n)*24*time.Hour, rest
	}
	rest, _ := time.ParseDuration(age) // 0 if only days are given
	r.Over += rest
	return r
}

// notKinds are the kinds of what carries a message.
var notKinds = set("Status", "Event", "List")

var notValues = set("null", "true", "false")

// loggerName matches names such as "controller-runtime.manager.controller.NAME" and "controllers/NAME:".
var loggerName = regexp.MustCompile(`^(?:[^"]*?\s)??(?:[\w-]+[./])*controllers?[./]([\w-]+):?\s`)

// eventFrom matches up to the From column of "Warning Reason 40s (x3 over 1m) From Message".
var eventFrom = regexp.MustCompile(`^(?:Warning|Normal)  +\S+\s+\S+\s+(?:\(x.*?\)\s+)?([^\s,]+)`)

// submatch returns a copy of the pattern's first group, or nothing.
func submatch(pattern *regexp.Regexp, text string) string {
	if m := pattern.FindStringSubmatch(text); m != nil {
		return strings.Clone(m[1])
	}
	return ""
}

// keys yields each key in any notation, "k":v, k=v, "k"=v or k: v, with all the text after it.
func keys(text string) iter.Seq2[string, string] {
	return func(yield func(key, rest string) bool) {
		for at := range len(text) {
			if text[at] != ':' && text[at] != '=' {
				continue
			}
			end := len(strings.TrimRight(text[:at], `"`))
			start := end
			for start > 0 && (isLetter(text[start-1]) || text[start-1] == '_' || text[start-1] == '-' && start > 1 && isLetter(text[start-2])) {
				start--
			}
			// A bare word before a colon is prose, unless it starts a line or an item.
			if start == end || text[end] == ':' && !endsItem(text[:start]) {
				continue
			}
			if !yield(text[start:end], strings.TrimPrefix(text[at+1:], " ")) {
				return
			}
		}
	}
}

// endsItem reports whether a line or an item of a list or map begins after text.
func endsItem(text string) bool {
	for i := len(text) - 1; i >= 0; i-- {
		if c := text[i]; c != ' ' && c != '-' {
			return c == '\n' || c == ',' || c == '{'
		}
	}
	return true
}

// leadingValue returns the first word of a value, which may be in quotes.
func leadingValue(s string) string {
	if s = s[:min(len(s), maxName)]; !hasAnyPrefix(s, `"",`, `"" `) {
		s = strings.TrimLeft(strings.TrimPrefix(s, "'"), `"`)
	}
	for i := range len(s) {
		switch s[i] {
		case '"', '\'', ',', ' ', '\t', '\r', '\n', '{', '}', '[', ']', '(', ')':
			return s[:i]
		}
	}
	return s
}
