package views

import (
	"net/http"

	"github.com/truce-k8s/truce/internal/wire"
)

// mayHaveCommitted is [wire.MayHaveCommitted] for one round trip.
func mayHaveCommitted(target wire.Target, resp *http.Response, data []byte, err error) bool {
	switch {
	case err != nil:
		return wire.MayHaveCommitted(err)
	case target.Verb == wire.DeleteCollection:
		// It stops at the first failure, and keeps the deletions before it.
		return resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusUnauthorized
	}
	return wire.StatusIsUncertain(resp.StatusCode, parseBody(data).status.Message)
}
