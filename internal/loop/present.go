package loop

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// recentWithin is how far back a time counts as the present. An older one may be a position in a backlog.
	recentWithin = time.Minute
	// maxSearched is the longest text that is searched for times.
	maxSearched = 1024
	// present stands in for the time.
	present = "<now>"
)

// timeText matches RFC 3339, and what time.Time's String gives.
var timeText = regexp.MustCompile(`(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.\d+)?(?:(Z|[+-]\d\d:\d\d)| ([+-]\d\d)(\d\d) \S+(?: m=[+-][\d.]+)?)`)

// withoutPresent returns a string, number or bool with any reading of the clock replaced.
func withoutPresent(value any, now time.Time) any {
	switch value := value.(type) {
	case int64:
		if isUnixTime(value, now) {
			return present
		}
	case string:
		if number, err := strconv.ParseInt(value, 10, 64); err == nil && isUnixTime(number, now) {
			return present
		}
		if len(value) <= maxSearched && strings.Count(value, ":") >= 2 {
			return timeText.ReplaceAllStringFunc(value, func(text string) string { return withoutRecent(text, now) })
		}
	}
	return value
}

// withoutRecent takes a match of timeText. A time to come counts too, as it is a deadline that was reckoned from the present.
func withoutRecent(text string, now time.Time) string {
	parts := timeText.FindStringSubmatch(text)
	zone := parts[3]
	if zone == "" {
		zone = parts[4] + ":" + parts[5]
	}
	if at, err := time.Parse(time.RFC3339, parts[1]+"T"+parts[2]+zone); err == nil && now.Sub(at) <= recentWithin {
		return present
	}
	return text
}

func isUnixTime(number int64, now time.Time) bool {
	for _, unit := range [...]time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		if ticks, window := now.UnixNano()/int64(unit), int64(recentWithin/unit); ticks-window <= number && number <= ticks+window {
			return true
		}
	}
	return false
}
