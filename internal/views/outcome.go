package views

import (
	"errors"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/truce-k8s/truce/internal/wire"
)

// MayHaveCommitted reports whether a write that a client failed with err could
// have been stored all the same.
func MayHaveCommitted(err error) bool {
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		return statusIsUncertain(int(api.Status().Code), api.Status().Message)
	}
	failure, ok := errors.AsType[*net.OpError](err)
	return !ok || failure.Op != "dial"
}

// mayHaveCommitted is the same for one round trip.
func mayHaveCommitted(target wire.Target, resp *http.Response, data []byte, err error) bool {
	switch {
	case err != nil:
		return MayHaveCommitted(err)
	case target.Verb == wire.DeleteCollection:
		// It stops at the first failure, and keeps the deletions before it.
		return resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusUnauthorized
	}
	return statusIsUncertain(resp.StatusCode, parseBody(data).status.Message)
}

func statusIsUncertain(code int, message string) bool {
	// Admission comes before storage.
	return code == http.StatusRequestTimeout || code >= http.StatusInternalServerError && !strings.Contains(message, "failed calling webhook")
}
