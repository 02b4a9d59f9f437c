package wire

import (
	"fmt"
	"hash/fnv"
	"math/big"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// shardRange is one term of a shardSelector. apimachinery has these types from v0.36,
// which the library does not require, and no parser.
type shardRange struct {
	byUID bool
	// end is exclusive, and can be 2^64.
	start, end big.Int
}

var shardTerm = regexp.MustCompile(`^\s*shardRange\(\s*object\.metadata\.(uid|namespace)\s*,\s*['"]0x([0-9a-fA-F]{1,17})['"]\s*,\s*['"]0x([0-9a-fA-F]{1,17})['"]\s*\)\s*$`)

// parseShards returns nil for a selector that is empty, or in a syntax that this build does not know.
func parseShards(selector string) (ranges []*shardRange) {
	for term := range strings.SplitSeq(selector, "||") {
		parts := shardTerm.FindStringSubmatch(term)
		if parts == nil {
			return nil
		}
		r := &shardRange{byUID: parts[1] == "uid"}
		r.start.SetString(parts[2], 16)
		r.end.SetString(parts[3], 16)
		ranges = append(ranges, r)
	}
	return ranges
}

// Shard returns the request's shardSelector, or "".
func (s Scope) Shard() string { return s.shard }

// InShard reports whether the shardSelector, if there is one, selects object.
func (s Scope) InShard(object metav1.Object) (holds, known bool) {
	if s.shards == nil {
		return s.shard == "", s.shard == ""
	}
	for _, r := range s.shards {
		value, sum := object.GetNamespace(), fnv.New64a()
		if r.byUID {
			value = string(object.GetUID())
		}
		_, _ = fmt.Fprint(sum, value) // A hash takes any write.
		if hash := new(big.Int).SetUint64(sum.Sum64()); r.start.Cmp(hash) <= 0 && hash.Cmp(&r.end) < 0 {
			return true, true
		}
	}
	return false, true
}
