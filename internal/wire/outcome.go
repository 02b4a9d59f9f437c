package wire

import (
	"errors"
	"net"
	"net/http"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// beforeStorage matches failures that come as a 500 although nothing was stored:
// admission could not be asked, or etcd would not take an object of that size.
var beforeStorage = regexp.MustCompile(`failed calling webhook|etcdserver: request is too large|trying to send message larger than max`)

// MayHaveCommitted reports whether a write that a client failed with err could
// have been stored all the same.
func MayHaveCommitted(err error) bool {
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		return statusIsUncertain(int(api.Status().Code), api.Status().Message)
	}
	var failure *net.OpError
	return !errors.As(err, &failure) || failure.Op != "dial"
}

// MayHaveCommitted is the same for one round trip that failed: with err, or else with code and body.
func (t Target) MayHaveCommitted(code int, body Body, err error) bool {
	switch {
	case err != nil:
		return MayHaveCommitted(err)
	case t.Verb == DeleteCollection:
		// It stops at the first failure, and keeps the deletions before it.
		return code != http.StatusTooManyRequests && code != http.StatusUnauthorized
	}
	status, _ := body.Status()
	return statusIsUncertain(code, status.Message)
}

func statusIsUncertain(code int, message string) bool {
	return (code == http.StatusRequestTimeout || code >= http.StatusInternalServerError) && !IsDenial(message) && !beforeStorage.MatchString(message)
}

// IsMissing reports whether err says that the object called name does not exist. A
// webhook can answer 404 too, and the server does for an object that a write refers to.
func IsMissing(err error, name string) bool {
	var api apierrors.APIStatus
	if !apierrors.IsNotFound(err) || !errors.As(err, &api) {
		return false
	}
	status := api.Status()
	return !IsDenial(status.Message) && (status.Details == nil || status.Details.Name == "" || status.Details.Name == name)
}
