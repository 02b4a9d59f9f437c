// Package seedtest gives every property test its seed.
package seedtest

import (
	"cmp"
	"os"
	"strconv"
)

// Seed is 1, so that a run can be repeated, unless TRUCE_SEED has another. make soak sets a fresh one.
func Seed() uint64 {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("TRUCE_SEED"), "1"), 10, 32)
	if err != nil {
		panic("TRUCE_SEED: " + err.Error())
	}
	return seed
}
