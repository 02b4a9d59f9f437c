package intent

import (
	"errors"
	"regexp"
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
		r := rejection{Intent: i, byPath: i.indexDropped(func(path string) string { return path }), byParent: i.indexDropped(parentOf), filled: sets.Set[string]{}}
		for path := range i.required {
			r.filled.Insert(parentOf(path))
		}
		for _, cause := range status.Details.Causes {
			r.take(cause)
		}
	}
	handled := sets.Set[[2]string]{}
	for _, omitted := range omittedKey.FindAllStringSubmatch(status.Message, -1) {
		if handled.Has([2]string(omitted[1:])) {
			continue // The server repeats the message for each item of the list.
		}
		handled.Insert([2]string(omitted[1:]))
		i.required.Insert(i.droppedWhere(func(path string) bool {
			field := itemField.FindStringSubmatch(path)
			return field != nil && field[1] == omitted[1] && strings.Contains(omitted[2], strconv.Quote(field[2]))
		})...)
	}
	return i.required.Len()+i.tried.Len() > before
}

// rejection goes through the causes of one Invalid error, and adds the zeros that they ask for to the Intent.
type rejection struct {
	*Intent
	byPath, byParent droppedIndex
	// filled are the structs that have a required zero.
	filled sets.Set[string]
}

func (r rejection) take(cause metav1.StatusCause) {
	parent := parentOf(cause.Field)
	switch {
	case cause.Type == metav1.CauseTypeFieldValueRequired:
		for _, path := range r.byPath.take(cause.Field) {
			r.required.Insert(path)
			r.filled.Insert(parentOf(path))
			delete(r.fillers, parentOf(path))
		}
	case cause.Type == metav1.CauseTypeTypeInvalid && strings.HasSuffix(cause.Message, `: "null"`):
		r.fill(cause.Field)
	case r.fillers[parent] == cause.Field:
		delete(r.fillers, parent)
		r.fill(parent)
	}
}

// fill tries another zero in a struct. When an apply removes the last field of a
// struct that stays, the server makes it null, and a CRD's schema refuses that
// without saying whether a field is required. With any field there, it does say.
func (r rejection) fill(field string) {
	for _, path := range r.byParent.at(field) {
		if parent := parentOf(path); r.fillers[parent] == "" && !r.tried.Has(path) && !r.filled.Has(parent) {
			r.fillers[parent] = path
			r.tried.Insert(path)
		}
	}
}

// Supplies reports whether the zero at path, which is in the form of a validation
// error, is sent only because the server requires it, or requires some field of its struct.
func (i *Intent) Supplies(path string) bool {
	return i.required.Has(path) || i.fillers[parentOf(path)] == path
}

// droppedIndex finds the dropped zeros that a validation error is about. Each is listed
// under a field such as spec.ports[1].name, and also under spec.ports[].name.
type droppedIndex map[string][]string

func (i *Intent) indexDropped(locate func(path string) string) droppedIndex {
	index := droppedIndex{}
	for _, path := range i.droppedWhere(func(string) bool { return true }) {
		field := locate(path)
		index[field] = append(index[field], path)
		if general := listIndex.ReplaceAllString(field, "[]"); general != field {
			index[general] = append(index[general], path)
		}
	}
	return index
}

// key falls back on the field without positions. The server counts positions in the
// merged list, where other managers' items may come before ours.
func (x droppedIndex) key(field string) string {
	if _, exact := x[field]; exact {
		return field
	}
	return listIndex.ReplaceAllString(field, "[]")
}

func (x droppedIndex) at(field string) []string { return x[x.key(field)] }

// take is like at, but returns each path once, however many causes name it.
func (x droppedIndex) take(field string) []string {
	key := x.key(field)
	paths := x[key]
	x[key] = nil
	return paths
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

// parentOf drops the last step of a path. That step must be a struct's field, since a map's key can have dots.
func parentOf(path string) string { return path[:max(strings.LastIndexByte(path, '.'), 0)] }
