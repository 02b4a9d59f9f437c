package wire

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// beforeStorage matches failures that come as a 500 although nothing was stored:
// admission could not be asked, or etcd would not take an object of that size.
var beforeStorage = regexp.MustCompile(`failed calling webhook|etcdserver: request is too large|trying to send message larger than max`)

// NotSentError is the failure of a write that a transport has held back.
type NotSentError struct{ Reason string }

func (e *NotSentError) Error() string { return "not sent: " + e.Reason }

// MayHaveCommitted reports whether a write that a client failed with err could
// have been stored all the same.
func MayHaveCommitted(err error) bool {
	var api apierrors.APIStatus
	if errors.As(err, &api) {
		return statusIsUncertain(int(api.Status().Code), api.Status().Message)
	}
	var failure *net.OpError
	return !errors.As(err, new(*NotSentError)) && (!errors.As(err, &failure) || failure.Op != "dial")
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

// IsTaken reports whether err says that a create found an object of its name.
func IsTaken(err error) bool { return apierrors.IsAlreadyExists(err) && !IsDenial(err.Error()) }

// OwnFailure returns the failure of a LIST or discovery request that Truce sent for a caller.
// Its 404 is about the resource, and the caller would take it to be about its object.
func OwnFailure(doing string, err error) error {
	if apierrors.IsNotFound(err) {
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s: %w", doing, err)
}
