package logscan

import (
	"cmp"
	"iter"
	"regexp"
	"strings"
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

// maxClueText is how much of a record is searched for each message in it, so
// that a record with many takes linear time.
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
	first := map[string]string{}
	for key, rest := range keys(text) {
		switch key {
		case "controller", "controllerKind", "controllerGroup", "reportingComponent", "reportingController", "component", "logger", "namespace", "Namespace", "name", "Name":
			// An owner reference has a key "controller" too.
			value := leadingValue(rest)
			if first[key] == "" && !notValues[value] && (!strings.HasSuffix(key, "space") || isName(value)) {
				first[key] = strings.Clone(value)
			}
		case "ts", "time", "timestamp", "lastTimestamp", "lastObservedTime", "eventTime":
			stamp, _ := readStamp(strings.TrimLeft(rest, `"'`))
			clues.Stamp = clues.Stamp.refinedBy(stamp)
		}
	}
	name := cmp.Or(first["controller"], first["reportingComponent"], first["reportingController"], first["component"])
	if head := text[:min(len(text), 2*maxHeader)]; name == "" {
		name = cmp.Or(submatch(eventFrom, head), submatch(loggerName, first["logger"]+" "+head), first["logger"])
	}
	clues.Controller = Controller{name, first["controllerKind"]}
	clues.Object = Object{qualified(first["controllerKind"], first["controllerGroup"]), cmp.Or(first["namespace"], first["Namespace"]), cmp.Or(first["name"], first["Name"])}
	return clues
}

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
			lead := strings.TrimRight(text[:start], " -")
			isProse := text[end] == ':' && lead != "" && strings.IndexByte("\n,{", lead[len(lead)-1]) < 0
			if !isProse && !yield(text[start:end], strings.TrimPrefix(text[at+1:], " ")) {
				return
			}
		}
	}
}

// leadingValue returns the first word of a value, which may be in quotes.
func leadingValue(s string) string {
	if s = s[:min(len(s), maxName)]; !hasAnyPrefix(s, `"",`, `"" `) {
		s = strings.TrimLeft(s, `"`)
	}
	if end := strings.IndexAny(s, "\"', \t\r\n{}[]()"); end >= 0 {
		return s[:end]
	}
	return s
}
