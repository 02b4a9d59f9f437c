package logscan

import (
	"cmp"
	"strings"
)

// Clues is what a record says around a message. Any of it may be missing.
type Clues struct {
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
	// Creating is set if the record says that the failed request was a create.
	Creating bool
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

// startMessage is what controller-runtime logs once for each controller.
const startMessage = "Starting workers"

func startedController(text string) (Controller, bool) {
	if !strings.Contains(text, startMessage) {
		return Controller{}, false
	}
	c := readClues(text, record{}).Controller
	return c, c.Name != ""
}

// readClues reads the keys of a flattened record in any notation: "k":"v",
// k="v", k=v, "k"="v" or k: v. Object is then the one being reconciled.
func readClues(text string, r record) Clues {
	clues := Clues{Stamp: r.stamp, Source: strings.Clone(r.source)}
	if stamp, n := readStamp(text); n > 0 {
		clues.Stamp = clues.Stamp.or(stamp)
	}
	var group, reporter, logger string
	first := func(into *string, value string) {
		if *into == "" && value != "null" {
			*into = strings.Clone(value)
		}
	}
	for at := range len(text) {
		if text[at] != ':' && text[at] != '=' {
			continue
		}
		switch keyBefore(text, at) {
		case "controller":
			// An owner reference has a key of this name too.
			if value := valueAfter(text, at); value != "true" && value != "false" {
				first(&clues.Controller.Name, value)
			}
		case "controllerKind":
			first(&clues.Controller.Kind, valueAfter(text, at))
		case "controllerGroup":
			first(&group, valueAfter(text, at))
		case "reportingComponent", "reportingController", "component":
			first(&reporter, valueAfter(text, at))
		case "logger":
			first(&logger, valueAfter(text, at))
		case "namespace", "Namespace":
			if value := valueAfter(text, at); isName(value) {
				first(&clues.Object.Namespace, value)
			}
		case "name", "Name":
			first(&clues.Object.Name, valueAfter(text, at))
		case "ts", "time", "timestamp", "lastTimestamp", "lastObservedTime", "eventTime":
			stamp, _ := readStamp(strings.TrimLeft(text[at+1:], ` "'`))
			clues.Stamp = clues.Stamp.refinedBy(stamp)
		}
	}
	if isEventRow(text) {
		reporter = strings.Clone(eventSource(strings.Fields(text[:min(len(text), maxName)])))
	}
	clues.Controller.Name = cmp.Or(clues.Controller.Name, reporter, logger)
	clues.Object.Resource = strings.TrimSuffix(clues.Controller.Kind+"."+group, ".")
	return clues
}

// eventSource returns the From column of "Warning Reason 40s (x3 over 1m) From Message".
func eventSource(columns []string) string {
	from := 3
	if len(columns) > from && strings.HasPrefix(columns[from], "(x") {
		from += 3
	}
	if len(columns) <= from {
		return ""
	}
	return strings.TrimSuffix(columns[from], ",")
}

func keyBefore(text string, separator int) string {
	end := separator
	for end > 0 && text[end-1] == '"' {
		end--
	}
	start := end
	for start > 0 && (text[start-1]|0x20 >= 'a' && text[start-1]|0x20 <= 'z' || text[start-1] == '_') {
		start--
	}
	// A bare word before a colon is prose, unless it starts a line or an item.
	if lead := strings.TrimRight(text[:start], " -"); text[end] == ':' && lead != "" && !strings.ContainsAny(lead[len(lead)-1:], "\n,{") {
		return ""
	}
	return text[start:end]
}

func valueAfter(text string, at int) string {
	s := strings.TrimPrefix(text[at+1:min(len(text), at+maxName)], " ")
	if hasShape(s, `"`) && !hasShape(s, `"",`) && !hasShape(s, `"" `) {
		s = strings.TrimLeft(s, `"`)
	}
	if end := strings.IndexAny(s, "\"', \t\r\n{}[]()"); end >= 0 {
		s = s[:end]
	}
	return s
}
