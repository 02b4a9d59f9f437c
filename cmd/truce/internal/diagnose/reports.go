package diagnose

import (
	"regexp"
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
	// Object, and the rest of what was logged, are as the first report has them.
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
	for _, pair := range logPair.FindAllStringSubmatch(record[:min(len(record), maxReportSize)], -1) {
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
		Fields: list("fields"), OtherWriters: list("otherWriters"),
	}, values["report"].Str != ""
}

// reportSorts explains the sorts of report, those that lose data first.
var reportSorts = []struct{ sort, summary string }{
	{"lost-update", "This write erased another writer's change, with no error."},
	{"possible-lost-update", "This write put older data back over another writer's change. It was stored, as that may be meant."},
	{"field-fight", "This write and another writer keep setting a field back and forth."},
	{"timestamp-loop", "This write changes only a timestamp, and its event causes the next one."},
	{"prevented-lost-update", "This write would have erased another writer's change. Truce prevented that."},
	{"refusal", "This write met a newer version and was not merged, so it failed with a conflict."},
	{"merge", "This write met a newer version, and Truce merged the two."},
}

// rank is the index in reportSorts. A sort that a later version added comes last.
func (r LibraryReport) rank() int {
	for i, known := range reportSorts {
		if known.sort == r.Sort {
			return i
		}
	}
	return len(reportSorts)
}

type reportKey struct {
	sort, at, rule string
	// object stands in for a call site that is not known.
	object logscan.Object
}

// note counts a report. The library logs one for each call site and sort, so more
// than one means a restart or another replica.
func (a *Analysis) note(record string, place Place) {
	r, ok := readReport(record)
	if !ok {
		return
	}
	key := reportKey{r.Sort, r.At, r.Rule, logscan.Object{Resource: r.Object.Resource}}
	if r.At == "" {
		key.object = r.Object
	}
	i, seen := a.reportIndex[key]
	switch {
	case seen:
		a.reports[i].Count++
	case len(a.reports) == maxReports:
		a.warn("only the first %d of Truce's reports are listed", maxReports)
	default:
		r.Count, r.FirstAt, r.Summary = 1, place, "A newer version of Truce logged this."
		if rank := r.rank(); rank < len(reportSorts) {
			r.Summary = reportSorts[rank].summary
		}
		if a.reportIndex == nil {
			a.reportIndex = map[reportKey]int{}
		}
		a.reportIndex[key], a.reports = len(a.reports), append(a.reports, r)
	}
}
