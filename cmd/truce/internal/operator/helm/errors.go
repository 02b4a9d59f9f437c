package helm

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/truce-k8s/truce/internal/wire"
)

// waiting is no failure: it ends a reconcile that a later one will take up.
type waiting struct {
	what string
	// unwatched means that no event will tell when the wait is over.
	unwatched bool
	// removal means that an uninstall has deleted the objects, and waits for them to go.
	removal bool
}

func (w waiting) Error() string { return "Waiting for " + w.what }

// storageError is a failure to read or write a revision. It says nothing against the release.
type storageError struct{ error }

func (e storageError) Unwrap() error { return e.error }

// rejection is a failure that ends an attempt.
type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

// finalError is a failure after which no attempt is made until the inputs or annotations change.
type finalError struct{ error }

// blockedError is a failure that ends when a user deletes an object.
type blockedError struct {
	by target
	error
}

// isRejection tells a release that cannot work from a server that is not working.
func isRejection(err error) bool {
	if errors.As(err, &storageError{}) {
		return false
	}
	return errors.As(err, &rejection{}) || meta.IsNoMatchError(err) ||
		apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) ||
		apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsMethodNotSupported(err)
}

// patchedObject matches where the server quotes all of an object that a patch has left
// undecodable. That has others' fields too, and so secrets that are not known to be any.
var patchedObject = regexp.MustCompile(`^.*? is invalid: patch: Invalid value: "(\\.|[^"\\])*": `)

// isInvalidAlone reports whether a dry run has failed whatever the rest of the upgrade
// does. Admission may want an object that is yet to come, and a port may be yet to be freed.
func isInvalidAlone(err error) bool {
	return apierrors.IsInvalid(err) && !wire.IsDenial(err.Error()) && !strings.Contains(err.Error(), "already allocated")
}

// writeError describes the outcome of a write, and is nil if err is. The server answers
// some bad objects with a 500, as it does a broken webhook, so that is a rejection too.
func writeError(doing string, at target, err error) error {
	if err == nil {
		return nil
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.Message = patchedObject.ReplaceAllString(status.ErrStatus.Message, "")
		err = status // A wrapper would keep the old text.
		if status.ErrStatus.Code == http.StatusInternalServerError && !apierrors.IsServerTimeout(err) || wire.IsDenial(err.Error()) {
			err = rejection{err}
		}
	}
	return fmt.Errorf("%s %s: %w", doing, at, err)
}
