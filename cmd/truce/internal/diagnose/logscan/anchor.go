package logscan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

const (
	startMessage     = "Starting workers" // controller-runtime logs it once for each controller
	refusalStart     = "not merged"
	unconfirmedStart = "not confirmed"
	reportStart      = "Truce:"
)

// anchors are the words that make a unit worth reading. Each wording has two
// that do not overlap, so one survives wherever a line is broken, and one has no
// space, which may have become a no-break one.
var anchors = [][]byte{
	[]byte("Operation cannot"), []byte("fulfilled"),
	[]byte("already"), []byte("exists"),
	[]byte("Apply failed"), []byte("onflict"),
	[]byte("been modified"), []byte("please apply"),
	[]byte("server reported"), []byte(": (409)"), []byte("ode: 409"),
	[]byte("create new"), []byte("new content"), []byte("terminated"),
	[]byte("create not"), []byte("terminating"),
	[]byte("finalizers"), []byte("can be added"),
	[]byte("metadata.uid"), []byte("is immutable"),
	[]byte("patching cond"),
	[]byte("auditID"), []byte("methodName"),
	[]byte(startMessage), []byte(refusalStart), []byte(unconfirmedStart), []byte(reportStart),
}

// The search samples gramSize bytes at every stride-th offset. An anchor has at
// least gramSize+stride-1 bytes, so one of its last stride grams is sampled
// wherever it lies. That is several times faster than a bytes.Index for each.
const (
	gramSize = 4
	stride   = 3
	hashBits = 14
)

// candidates maps a gram's hash to the set of anchors, a bit each, that end with it.
var candidates = func() (table [1 << hashBits]uint32) {
	for bit, word := range anchors {
		for back := range stride {
			table[hash(word[len(word)-gramSize-back:])] |= 1 << bit
		}
	}
	return table
}()

func hash(text []byte) uint32 {
	return binary.LittleEndian.Uint32(text) * 0x9e3779b1 >> (32 - hashBits)
}

func hasAnchor(text []byte) bool {
	// Four samples to a branch, in an array so that no index needs checking.
	const block = 4 * stride
	at := 0
	for ; at+block+gramSize <= len(text); at += block {
		b := (*[block + gramSize]byte)(text[at:])
		if candidates[hash(b[0:])]|candidates[hash(b[stride:])]|candidates[hash(b[2*stride:])]|candidates[hash(b[3*stride:])] != 0 &&
			anchorWithin(text, at, at+block) {
			return true
		}
	}
	return anchorWithin(text, at, len(text)-gramSize+1)
}

func anchorWithin(text []byte, from, to int) bool {
	for at := from; at < to; at += stride {
		if set := candidates[hash(text[at:])]; set != 0 && anchorNear(text, at, set) {
			return true
		}
	}
	return false
}

func anchorNear(text []byte, at int, set uint32) bool {
	for ; set != 0; set &= set - 1 {
		word := anchors[bits.TrailingZeros32(set)]
		for end := at + gramSize; end < at+gramSize+stride && end <= len(text); end++ {
			if bytes.HasSuffix(text[:end], word) && !isProse(text[:end-len(word)], word) {
				return true
			}
		}
	}
	return false
}

// isProse reports whether an anchor is part of an ordinary sentence, such as "the file already exists", so that its
// record need not be parsed. In the server's message, "already" follows a quoted name. If a line break splits "already",
// then "exists" follows its last letters.
func isProse(before, word []byte) bool {
	n := len(before)
	if string(word) != "already" && string(word) != "exists" || n < 2 || before[n-1] != ' ' || before[n-2] < 'a' || before[n-2] > 'z' {
		return false
	}
	return word[0] == 'a' || before[n-2] != 'y' || bytes.HasSuffix(before, []byte("already "))
}
