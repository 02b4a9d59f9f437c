package wire

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Modified is how the API server ends its message on a stale resourceVersion.
const Modified = "the object has been modified; please apply your changes to the latest version and try again"

var admissionDenial = regexp.MustCompile(`admission webhook \\?".*" denied the request|ValidatingAdmissionPolicy '.*denied request`)

// IsDenial reports whether text has the words with which the server passes on
// the answer of a webhook or an admission policy. Those choose their own status
// code, so a denial can look like a conflict or a missing object.
func IsDenial(text string) bool { return admissionDenial.MatchString(text) }

// StaleStatus returns the status of a conflict that a fresh read can end. A
// conflict over who owns a field is not one, nor is a webhook's denial.
func StaleStatus(err error) (metav1.Status, bool) {
	if err == nil {
		return metav1.Status{}, false
	}
	var api apierrors.APIStatus
	if !apierrors.IsConflict(err) || !errors.As(err, &api) {
		return metav1.Status{}, false
	}
	status := api.Status()
	ownership := IsOwnershipConflict(err) || strings.HasPrefix(status.Message, "Apply failed with")
	return status, !ownership && !IsDenial(status.Message)
}

// IsOwnershipConflict reports whether err is an apply's conflict over who owns a field.
func IsOwnershipConflict(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)
}

// IsLateFinalizer reports whether a write was rejected only for adding a finalizer to an object that is being deleted.
func IsLateFinalizer(err error) bool {
	var api apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &api) || api.Status().Details == nil || IsDenial(api.Status().Message) {
		return false
	}
	causes := api.Status().Details.Causes
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool {
		return cause.Field != "metadata.finalizers" || !strings.Contains(cause.Message, "if the object is being deleted")
	})
}

// IsStale is [StaleStatus] without the status.
func IsStale(err error) bool {
	_, stale := StaleStatus(err)
	return stale
}
