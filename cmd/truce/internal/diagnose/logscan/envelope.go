package logscan

import (
	"strings"

	"github.com/tidwall/gjson"
)

// member is a key of a JSON object or a column of a row, with its text.
type member struct{ key, value string }

var (
	// payloadKeys hold a line that some other program wrote.
	payloadKeys = set("log", "textPayload", "MESSAGE", "line", "Line", "_raw", "@message", "stringValue", "Content", "LogEntry", "LogMessage")
	// messageKeys do so only beside one of collectorKeys.
	messageKeys   = set("message", "Message", "body")
	collectorKeys = set("kubernetes", "stream", "logStreamName", "eventId", "ingestionTime", "container", "containerName", "podName", "container_name")
	// nestKeys hold an envelope's members one level down.
	nestKeys   = set("_source", "properties", "result", "body", "resource", "labels", "kubernetes")
	sourceKeys = set("pod", "pod_name", "podName", "PodName", "resource.labels.pod_name", "SYSLOG_IDENTIFIER", "logStreamName", "@logStream")
	streamKeys = set("stream", "container", "container_name", "containerName", "_PID", "resource.labels.container_name")
	timeKeys   = set("time", "Time", "timestamp", "@timestamp", "ts", "tsNs", "date", "Date", "_time", "__REALTIME_TIMESTAMP", "timeUnixNano", "TimeGenerated")
)

// openJSON replaces a JSON envelope by the line inside, or marks a JSON entry as whole.
func (l *line) openJSON() bool {
	s := strings.TrimRight(l.text, " \t\r\n,")
	if hasShape(s, "[") && strings.HasSuffix(s, "]") {
		return l.openPair(s)
	}
	if l.partial || !hasShape(s, "{") || !strings.HasSuffix(s, "}") || !hasShape(strings.TrimLeft(s[1:], " \t\r\n"), `"`) {
		return false
	}
	if l.whole = isNoEnvelope(s); l.whole {
		return false
	}
	members := appendMembers(make([]member, 0, 16), gjson.Parse(s), 0)
	if l.openMembers(members, false) {
		return true
	}
	for _, m := range members {
		if m.key == "kind" && m.value == "Status" {
			l.whole = false // a response, which a logger may have printed below its own line
			break
		}
		l.whole = l.whole || entryKeys[m.key]
	}
	return false
}

// isNoEnvelope spares parsing the commonest entries: an audit event, and a line of
// controller-runtime to which no collector has added its keys.
func isNoEnvelope(entry string) bool {
	return strings.HasPrefix(entry, auditStart) ||
		strings.HasPrefix(entry, `{"level":`) && strings.Contains(entry, `reconcileID":"`) && !strings.Contains(entry, `kubernetes":`)
}

func appendMembers(members []member, object gjson.Result, depth int) []member {
	object.ForEach(func(key, value gjson.Result) bool {
		switch {
		case value.IsObject() && nestKeys[key.Str] && depth < 2:
			members = appendMembers(append(members, member{key: key.Str}), value, depth+1)
		case value.Type == gjson.String:
			members = append(members, member{key.Str, value.Str})
		default:
			members = append(members, member{key.Str, value.Raw})
		}
		return true
	})
	return members
}

// openPair opens Loki's ["nanoseconds", "line"].
func (l *line) openPair(s string) bool {
	if !hasShape(strings.TrimLeft(s[1:], " \t\r\n"), `"9999999999`) {
		return false
	}
	stamp, _ := readStamp(gjson.Get(s, "0").Str)
	l.enter(gjson.Get(s, "1").Str, stamp)
	return true
}

func (l *line) enter(payload string, stamp Stamp) {
	l.text = stripColours(strings.TrimRight(payload, "\r\n"))
	l.fragment, l.stamp, l.width = l.text, l.stamp.or(stamp), 0
	l.stamps++
}

// openMembers notes when and by whom an entry was written, and enters its
// payload if it has one and nothing of interest lies outside that.
func (l *line) openMembers(members []member, collected bool) bool {
	var payload, message *member
	var stream, source, tag string
	docker := false
	for i := range members {
		switch m := &members[i]; {
		case payloadKeys[m.key] && countDigits(m.value) < len(m.value):
			payload = m
		case messageKeys[m.key] && m.value != "":
			message = m
		case timeKeys[m.key]:
			stamp, _ := readStamp(m.value)
			l.stamp = l.stamp.or(stamp)
		case m.key == "logtag" || m.key == "_p": // the CRI's, as Fluent Bit passes it on
			tag = m.value
		case sourceKeys[m.key]:
			source = m.value
		case streamKeys[m.key]:
			stream += m.value
			docker = docker || m.key == "stream" && len(members) <= 4
		}
		collected = collected || collectorKeys[members[i].key]
	}
	if payload == nil && collected {
		payload = message
	}
	if payload == nil || hasCluesOutside(members, payload) {
		if collected || len(members) > 0 && members[0].key == "insertId" {
			l.source = source
		}
		return false
	}
	l.addStream(stream)
	if source != "" {
		l.addSource(source)
	}
	l.enter(payload.value, Stamp{})
	// Docker ends each whole line with a line feed, and splits at 16 KiB.
	l.inferred = docker && tag == "" && payload.key == "log"
	l.splittable = l.inferred || tag != ""
	l.partial = tag == "P" || l.inferred && !strings.HasSuffix(payload.value, "\n")
	return true
}

// hasCluesOutside reports whether the other members are the program's own,
// rather than a collector's or a parsed copy of the payload.
func hasCluesOutside(members []member, payload *member) bool {
	if hasShape(payload.value, `{"`) {
		return false
	}
	for i, m := range members {
		if &members[i] != payload && (m.key == "controller" || hasAnchor([]byte(m.value))) {
			return true
		}
	}
	return false
}

// openRow enters a row's text column, or else spells the row as key="value" pairs.
func (l *line) openRow(t *table) {
	members := t.members(l.text)
	if members == nil || l.openMembers(members, true) {
		return
	}
	var b strings.Builder
	for _, m := range members {
		b.WriteString(m.key + `="` + m.value + `" `)
	}
	l.text, l.whole = b.String(), true
}
