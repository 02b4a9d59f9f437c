package wire

import (
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsUnappliedPatch reports whether err is the answer to a JSON patch whose operations do not
// fit the stored object. That is a 422 which, unlike a failed validation, names no field.
func IsUnappliedPatch(err error) bool {
	var api apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &api) {
		return false
	}
	status := api.Status()
	return !IsDenial(status.Message) &&
		(status.Details == nil || !slices.ContainsFunc(status.Details.Causes, func(c metav1.StatusCause) bool { return c.Field != "" }))
}
