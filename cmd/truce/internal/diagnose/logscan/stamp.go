package logscan

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Stamp is a time as a log wrote it. The zero Stamp means that it wrote none.
type Stamp struct {
	Time time.Time
	// Coarse is set if it has whole seconds only.
	Coarse bool
	// Zoneless is set if the log named no zone. Time then takes it for UTC, as
	// containers do.
	Zoneless bool
}

// or returns the more precise stamp: one with a zone, and then one with fractions of a second. A tie goes to s.
func (s Stamp) or(other Stamp) Stamp {
	switch {
	case other.Time.IsZero():
		return s
	case s.Time.IsZero(), s.Zoneless && !other.Zoneless, s.Zoneless == other.Zoneless && s.Coarse && !other.Coarse:
		return other
	}
	return s
}

// refinedBy is like or, for a time from within a record. That may belong to an
// object that the record quotes, so it counts only if it can be the same moment.
func (s Stamp) refinedBy(other Stamp) Stamp {
	const slack, zoneStep, farthestZone = time.Minute, 15 * time.Minute, 14 * time.Hour
	if s.Time.IsZero() {
		return other
	}
	apart := s.withYear(other.Time).Time.Sub(other.Time).Abs()
	if s.Zoneless && apart <= farthestZone+slack {
		apart = (apart - apart.Round(zoneStep)).Abs()
	}
	if apart > slack {
		return s
	}
	return s.or(other)
}

// withYear completes a stamp that named no year, which is held as year 0.
func (s Stamp) withYear(now time.Time) Stamp {
	if s.Time.Year() != 0 {
		return s
	}
	year := now.Year()
	// A day's grace allows for the unknown zone.
	if s.Time.AddDate(year, 0, -1).After(now) {
		year--
	}
	s.Time = s.Time.AddDate(year, 0, 0)
	return s
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// hasShape reports whether s begins as shape does, where 9 stands for a digit
// and ? for any byte.
func hasShape(s, shape string) bool {
	if len(s) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if c := shape[i]; c != '?' && c != s[i] && (c != '9' || !isDigit(s[i])) {
			return false
		}
	}
	return true
}

func countDigits(s string) int {
	n := 0
	for n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}

// zones are the shapes that can follow a time of day, with their layouts.
var zones = [][2]string{{"Z", "Z07:00"}, {"UTC", "UTC"}, {" UTC", " UTC"}, {" GMT", " GMT"},
	{"+99:99", "-07:00"}, {"-99:99", "-07:00"}, {" +99:99", " -07:00"}, {" -99:99", " -07:00"},
	{"+9999", "-0700"}, {"-9999", "-0700"}, {" +9999", " -0700"}, {" -9999", " -0700"}}

// readStamp returns the timestamp that s begins with and its length, which is 0
// if there is none. A time of day alone has a length and a zero Stamp.
func readStamp(s string) (Stamp, int) {
	var date string
	switch {
	case hasShape(s, "9999?99?99?99:99:99"):
		date = "2006" + s[4:5] + "01" + s[7:8] + "02" + s[10:11]
	case isKlog(s):
		date = s[:1] + "0102 "
	case hasShape(s, "??? ?9 99:99:99") && strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", s[:3])%3 == 0:
		date = "Jan _2 "
	case !hasShape(s, "99:99:99"):
		return readEpoch(s)
	}
	n, zone := len(date)+len(time.TimeOnly), ""
	coarse := !hasShape(s[n:], ".9") && !hasShape(s[n:], ",999")
	if !coarse {
		n += 1 + countDigits(s[n+1:])
	}
	if i := slices.IndexFunc(zones, func(z [2]string) bool { return hasShape(s[n:], z[0]) }); i >= 0 {
		n, zone = n+len(zones[i][0]), zones[i][1]
	}
	t, err := time.Parse(date+time.TimeOnly+zone, s[:n])
	if t = t.UTC(); err != nil || date == "" || t.Year() < 0 || t.Year() > 9999 { // JSON has no form for such a year
		return Stamp{}, n
	}
	return Stamp{Time: t, Coarse: coarse, Zoneless: zone == ""}, n
}

func isKlog(s string) bool {
	return hasShape(s, "?9999 99:99:99") && strings.IndexByte("IWEF", s[0]) >= 0
}

// readEpoch reads seconds, or thousandths of them down to nanoseconds, since
// 1970. Only the years 2001 to 2033, which start with a 1, pass for a time.
func readEpoch(s string) (Stamp, int) {
	if !hasShape(s, "1") {
		return Stamp{}, 0
	}
	n := countDigits(s)
	if hasShape(s[n:], ".9") {
		end := n + 1 + countDigits(s[n+1:])
		if n == 1 && strings.HasPrefix(s[end:], "e+09") {
			end += len("e+09")
		} else if n != 10 {
			return Stamp{}, 0
		}
		seconds, _ := strconv.ParseFloat(s[:end], 64) // its shape is checked
		return Stamp{Time: time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC()}, end
	}
	if n < 10 || n > 19 || (n-10)%3 != 0 {
		return Stamp{}, 0
	}
	count, _ := strconv.ParseInt(s[:n], 10, 64) // below 2e18
	return Stamp{Time: time.Unix(0, count*int64(math.Pow10(19-n))).UTC(), Coarse: n == 10}, n
}
