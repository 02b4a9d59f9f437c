package proxy

import (
	"time"
)

// A Write is one that succeeded. Its Key has no name if it was to a collection.
type Write struct {
	Key Key
	// Held is how long the response waited for the program's watches.
	Held time.Duration
	Hold HoldOutcome
}

// HoldOutcome is how the hold of a response ended. Its values label metrics.
type HoldOutcome string

// The ends of a hold.
const (
	// NotHeld means that holding is off, or no open watch should see the write.
	NotHeld HoldOutcome = "not-held"
	// Delivered means that every watch that should see the write was passed it.
	Delivered HoldOutcome = "delivered"
	// GaveUp means that a watch was too slow, or ended first.
	GaveUp HoldOutcome = "gave-up"
)
