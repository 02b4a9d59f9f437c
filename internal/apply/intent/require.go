package intent

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	listIndex = regexp.MustCompile(`\[\d+\]`)
	// omittedKey captures the name of the list, and the quoted names of its keys.
	omittedKey = regexp.MustCompile(`([^\s.]+): element \d+: associative list with keys has an element that omits (?:all )?key fields? ([^(]+)`)
	itemField  = regexp.MustCompile(`([^.]+)\[\d+\]\.([^.]+)$`)
)

// Require takes the server's answer to the last body. If that failed for want of
// zeros that were left out, later bodies have them, and the result is true.
//
// A Go type does not say which fields are required or are a list's keys. Nor
// would a schema settle it: a required field that another manager has set must
// not be sent.
func (i *Intent) Require(err error) bool {
	var api apierrors.APIStatus
	if !errors.As(err, &api) {
		return false
	}
	status, before := api.Status(), i.required.Len()+i.tried.Len()
	if apierrors.IsInvalid(err) && status.Details != nil {
		for _, cause := range status.Details.Causes {
			i.answer(cause)
		}
	}
	for _, omitted := range omittedKey.FindAllStringSubmatch(status.Message, -1) {
		i.required.Insert(i.droppedWhere(func(path string) bool {
			field := itemField.FindStringSubmatch(path)
			return field != nil && field[1] == omitted[1] && strings.Contains(omitted[2], strconv.Quote(field[2]))
		})...)
	}
	return i.required.Len()+i.tried.Len() > before
}

func (i *Intent) answer(cause metav1.StatusCause) {
	parent := parentOf(cause.Field)
	switch {
	case cause.Type == metav1.CauseTypeFieldValueRequired:
		for _, path := range i.droppedAt(cause.Field, func(path string) string { return path }) {
			i.required.Insert(path)
			delete(i.fillers, parentOf(path))
		}
	case cause.Type == metav1.CauseTypeTypeInvalid && strings.HasSuffix(cause.Message, `: "null"`):
		i.fill(cause.Field)
	case i.fillers[parent] == cause.Field:
		delete(i.fillers, parent)
		i.fill(parent)
	}
}

// fill tries another zero in a struct. When an apply removes the last field of a
// struct that stays, the server makes it null, and a CRD's schema refuses that
// without saying whether a field is required. With any field there, it does say.
func (i *Intent) fill(field string) {
	for _, path := range i.droppedAt(field, parentOf) {
		if parent := parentOf(path); i.fillers[parent] == "" && !i.tried.Has(path) && !i.requiresUnder(parent) {
			i.fillers[parent] = path
			i.tried.Insert(path)
		}
	}
}

func (i *Intent) requiresUnder(parent string) bool {
	return slices.ContainsFunc(i.required.UnsortedList(), func(path string) bool { return parentOf(path) == parent })
}

// Supplies reports whether the zero at path, which is in the form of a validation
// error, is sent only because the server has asked for it or for its like.
func (i *Intent) Supplies(path string) bool {
	return i.required.Has(path) || i.fillers[parentOf(path)] == path
}

// droppedAt returns the dropped paths that locate maps to field.
func (i *Intent) droppedAt(field string, locate func(path string) string) []string {
	if exact := i.droppedWhere(func(path string) bool { return locate(path) == field }); exact != nil {
		return exact
	}
	// The server counts items in the merged list, where others' may come first.
	field = listIndex.ReplaceAllString(field, "[]")
	return i.droppedWhere(func(path string) bool { return listIndex.ReplaceAllString(locate(path), "[]") == field })
}

func (i *Intent) droppedWhere(wanted func(path string) bool) []string {
	var paths []string
	for _, path := range sets.List(i.dropped) {
		inStatus := path == "status" || strings.HasPrefix(path, "status.")
		if inStatus == (i.part == Status) && wanted(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// parentOf is for a path that ends in a struct's field, which has no dot.
func parentOf(path string) string { return path[:max(strings.LastIndexByte(path, '.'), 0)] }
