package diagnose

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// maxReports bounds the library's reports that are kept.
const maxReports = 1000

// LibraryReport is what the library logged about one call site, however often.
type LibraryReport struct {
	// Sort is such as "lost-update". Later versions of the library may add more.
	Sort string `json:"report"`
	// At is the caller's file and line.
	At string `json:"at,omitempty"`
	// Object is that of the first report. Fields and OtherWriters are those of all.
	Object       logscan.Object `json:"object"`
	Fields       []string       `json:"fields,omitempty"`
	OtherWriters []string       `json:"otherWriters,omitempty"`
	Rule         string         `json:"rule,omitempty"`
	Cure         string         `json:"cure,omitempty"`

	Count   int    `json:"count"`
	FirstAt Place  `json:"firstAt"`
	Summary string `json:"summary"`
}

// maxReportSize is how much of a record is read as a report.
const maxReportSize = 64 << 10

const quotedPattern = `"(?:[^"\\]|\\.)*"?`

// logPair matches a key and its value as zap, klog and slog write them, or else a string that is neither.
// Closing quotes and brackets are optional, so that no text is searched twice.
var logPair = regexp.MustCompile(`(?:"(\w+)"[:=] ?|(\w+)=)(` + quotedPattern + `|\[(?:` + quotedPattern + `|\[[^\]]*\]?|[^\]])*\]?|[^\s,{}]*)|` + quotedPattern)

// readReport returns false for a record that is no report.
func readReport(record string) (LibraryReport, bool) {
	// The last of a name wins, as a call's keys follow those of its logger.
	values := map[string]gjson.Result{}
	record = record[:min(len(record), maxReportSize)]
	for _, pair := range logPair.FindAllStringSubmatch(record, -1) {
		value := gjson.Result{Str: strings.Clone(pair[3])}
		if gjson.Valid(value.Str) {
			value = gjson.Parse(value.Str)
		}
		values[pair[1]+pair[2]] = value
	}
	list := func(key string) []string {
		// slog writes [a b], which is no JSON.
		items := strings.Fields(strings.TrimSuffix(strings.TrimPrefix(values[key].Str, "["), "]"))
		if values[key].IsArray() {
			for _, item := range values[key].Array() {
				items = append(items, item.Str)
			}
		}
		return items
	}
	key := values["object"].Str
	slash := strings.IndexByte(key, '/')
	return LibraryReport{
		Sort: values["report"].Str, At: values["at"].Str, Rule: values["rule"].Str, Cure: values["cure"].Str,
		Object: logscan.Object{Resource: values["kind"].Str, Namespace: key[:max(slash, 0)], Name: key[slash+1:]},
		Fields: list("fields"), OtherWriters: list("otherWriters"), Summary: summaryOf(record),
	}, values["report"].Str != ""
}

// reportMessage ends where any logger's message does, also after its tabs have become spaces.
var reportMessage = regexp.MustCompile(`Truce: (\w)((?:[^"\t\n {]| [^ "\t\n{])*)`)

// summaryOf makes a sentence of the report's own message.
func summaryOf(record string) string {
	m := reportMessage.FindStringSubmatch(record)
	if m == nil {
		return ""
	}
	text, _, _ := strings.Cut(m[2], " report=")
	return strings.ToUpper(m[1]) + text + "."
}

// rank puts the reports of lost data first, and last those that need no cure.
func (r LibraryReport) rank() int {
	switch r.Sort {
	case "lost-update":
		return 0
	case "possible-lost-update":
		return 1
	case "prevented-lost-update":
		return 3
	case "refusal":
		return 4
	case "merge":
		return 5
	}
	return 2
}

type reportKey struct {
	sort, summary, at, rule string
	// object stands in for a call site that is not known.
	object logscan.Object
}

// noteTruce remembers that p uses Truce.
func (a *Analysis) noteTruce(p process) {
	if a.withTruce == nil {
		a.withTruce = map[process]bool{}
	}
	if len(a.withTruce) < maxControllers {
		a.withTruce[p] = true
	}
}

// union adds to items those of more that it lacks, up to maxFields.
func union(items, more []string) []string {
	for _, item := range more {
		if len(items) < maxFields && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// note counts a report. The library logs a sort again at one call site only for
// other fields, or after a restart.
func (a *Analysis) note(record string, place Place, source string) {
	r, ok := readReport(record)
	if !ok {
		return
	}
	a.noteTruce(process{place.File, source})
	key := reportKey{r.Sort, r.Summary, r.At, r.Rule, logscan.Object{Resource: r.Object.Resource}}
	if r.At == "" {
		key.object = r.Object
	}
	i, seen := a.reportIndex[key]
	switch {
	case seen:
		first := &a.reports[i]
		first.Count, first.Fields, first.OtherWriters = first.Count+1, union(first.Fields, r.Fields), union(first.OtherWriters, r.OtherWriters)
	case len(a.reports) == maxReports:
		a.warn("only the first %d of Truce's reports are listed", maxReports)
	default:
		r.Count, r.FirstAt = 1, place
		if a.reportIndex == nil {
			a.reportIndex = map[reportKey]int{}
		}
		a.reportIndex[key], a.reports = len(a.reports), append(a.reports, r)
	}
}
