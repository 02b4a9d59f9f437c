package merge

import (
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// compact returns what is needed of changes to judge later writes against them:
// one change for each path, without the values that are never compared. Without
// this, an object that is merged again and again would hold ever more memory.
func compact(changes []Change) []Change {
	var kept []Change
	place := map[string]int{}
	for _, c := range changes {
		if c.Before = nil; c.Area != Conditions && c.Area != Links {
			c.After = nil
		}
		at, known := place[pathID(c.Path)]
		if !known {
			place[pathID(c.Path)], kept = len(kept), append(kept, c)
			continue
		}
		c.lostReadiness = c.lostReadiness || kept[at].lostReadiness
		if len(c.Managers) == 0 {
			c.Managers, c.presumed = kept[at].Managers, kept[at].presumed
		}
		kept[at] = c
	}
	return slices.Clip(kept)
}

// Size estimates the memory that the Unseen of a [Result] holds.
func Size(unseen []Change) int {
	const overhead = 256
	size := overhead
	for _, c := range unseen {
		size += overhead + len(pathID(c.Path)) + object.ValueSize(c.After)
	}
	return size
}
