package logscan

import (
	"math"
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

// or returns whichever says more, and s if they say as much.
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

func number(digits string) int {
	n := 0
	for i := range len(digits) {
		if isDigit(digits[i]) {
			n = 10*n + int(digits[i]-'0')
		}
	}
	return n
}

func countDigits(s string) int {
	n := 0
	for n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}

// readStamp returns the timestamp that s begins with and its length, which is 0
// if there is none. A time of day alone has a length and a zero Stamp.
func readStamp(s string) (Stamp, int) {
	switch {
	case hasShape(s, "9999?99?99?99:99:99"):
		return readClock(s, 11, number(s[:4]), number(s[5:7]), number(s[8:10]))
	case isKlog(s):
		return readClock(s, 6, 0, number(s[1:3]), number(s[3:5]))
	case hasShape(s, "??? ?9 99:99:99"):
		if i := strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", s[:3]); i%3 == 0 {
			return readClock(s, 7, 0, i/3+1, number(s[4:6]))
		}
	case hasShape(s, "99:99:99"):
		_, n := readClock(s, 0, 0, 1, 1)
		return Stamp{}, n
	case hasShape(s, "1"):
		return readEpoch(s)
	}
	return Stamp{}, 0
}

func isKlog(s string) bool {
	return hasShape(s, "?9999 99:99:99") && strings.IndexByte("IWEF", s[0]) >= 0
}

func readClock(s string, at, year, month, day int) (Stamp, int) {
	hour, minute, second := number(s[at:at+2]), number(s[at+3:at+5]), number(s[at+6:at+8])
	at += len("99:99:99")
	stamp, nanos := Stamp{Coarse: true}, 0
	if hasShape(s[at:], ".9") || hasShape(s[at:], ",999") {
		n := countDigits(s[at+1:])
		used := min(n, 9)
		nanos = number(s[at+1:at+1+used]) * int(math.Pow10(9-used))
		stamp.Coarse = false
		at += 1 + n
	}
	offset, n := readZone(s[at:])
	stamp.Zoneless = n == 0
	stamp.Time = time.Date(year, time.Month(month), day, hour, minute, second, nanos, time.UTC).Add(-offset)
	if year := stamp.Time.Year(); year < 0 || year > 9999 { // JSON has no form for it
		stamp = Stamp{}
	}
	return stamp, at + n
}

func readZone(s string) (offset time.Duration, length int) {
	if strings.HasPrefix(s, "Z") {
		return 0, 1
	}
	z := strings.TrimPrefix(s, " ")
	switch {
	case strings.HasPrefix(z, "UTC"), strings.HasPrefix(z, "GMT"):
		return 0, len(s) - len(z) + 3
	case z == "" || z[0] != '+' && z[0] != '-':
		return 0, 0
	case hasShape(z, "?99:99"):
		length = 6
	case hasShape(z, "?9999"):
		length = 5
	default:
		return 0, 0
	}
	offset = time.Duration(number(z[1:3]))*time.Hour + time.Duration(number(z[length-2:length]))*time.Minute
	if z[0] == '-' {
		offset = -offset
	}
	return offset, len(s) - len(z) + length
}

// readEpoch reads seconds, or thousandths of them down to nanoseconds, since
// 1970. Only the years 2001 to 2033, which start with a 1, pass for a time.
func readEpoch(s string) (Stamp, int) {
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
