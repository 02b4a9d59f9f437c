package wire

import (
	"errors"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Modified is how the API server ends its message on a stale resourceVersion.
const Modified = "the object has been modified; please apply your changes to the latest version and try again"

// MayHaveCommitted reports whether a write that a client failed with err could
// have been stored all the same.
func MayHaveCommitted(err error) bool {
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		return StatusIsUncertain(int(api.Status().Code), api.Status().Message)
	}
	var failure *net.OpError
	return !errors.As(err, &failure) || failure.Op != "dial"
}

// StatusIsUncertain is the same for a failure that the server answered with.
func StatusIsUncertain(code int, message string) bool {
	// Admission comes before storage.
	return code == http.StatusRequestTimeout || code >= http.StatusInternalServerError && !strings.Contains(message, "failed calling webhook")
}
