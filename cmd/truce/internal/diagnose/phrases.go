package diagnose

import "strings"

const phraseHashBits = 12

// phraseIndex finds the signs that a text shows by its phrases, in one pass. It is
// indexed by the hash of a phrase's first three bytes. A search for each phrase in
// turn takes a third of the time on a log that is all conflicts.
type phraseIndex [1 << phraseHashBits]*phrase

type phrase struct {
	text string
	sign signs
	next *phrase // with the same hash
}

func phraseHash(text string) uint32 {
	return (uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16) * 0x9e3779b1 >> (32 - phraseHashBits)
}

// add takes texts of three bytes or more.
func (x *phraseIndex) add(sign signs, texts ...string) {
	for _, text := range texts {
		x[phraseHash(text)] = &phrase{text, sign, x[phraseHash(text)]}
	}
}

func (x *phraseIndex) find(text string) (found signs) {
	for ; len(text) >= 3; text = text[1:] {
		for p := x[phraseHash(text)]; p != nil; p = p.next {
			if strings.HasPrefix(text, p.text) {
				found |= p.sign
			}
		}
	}
	return found
}
