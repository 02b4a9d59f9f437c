package live

import (
	"context"
	"iter"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxWalk bounds the requests that go back through one object's versions.
const maxWalk = 8

// Version returns the object at exactly the given version, if the server still has
// that. newest is the object's present version, or "" if it is not known.
func (r *Reader) Version(ctx context.Context, q Query, version, newest string) (wire.Body, bool) {
	if version == "" {
		return wire.Body{}, false
	}
	body, err := r.list(ctx, q, version)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		// An object that has not changed for a while has a version that etcd has
		// compacted. The moment before its next write is recent, and shows the same.
		for earlier := range r.Between(ctx, q, version, newest) {
			body = earlier
		}
	}
	return body, body.Version == version
}

// Between yields the versions before newest, back to base, for as long as the server has them.
func (r *Reader) Between(ctx context.Context, q Query, base, newest string) iter.Seq[wire.Body] {
	return func(yield func(wire.Body) bool) {
		for range maxWalk {
			number, err := strconv.ParseUint(newest, 10, 64)
			if err != nil || !overlay.Later(newest, base) {
				return
			}
			body, err := r.list(ctx, q, strconv.FormatUint(number-1, 10))
			if err != nil || !yield(body) {
				return
			}
			newest = body.Version
		}
	}
}
