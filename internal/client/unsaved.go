package client

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/views"
)

// unsavedChange is what a caller had changed in the half of its object, status or the rest, that
// its write does not store and the answer replaces. It is reported only when the reconcile ends,
// since correct code often keeps a copy and stores that next, as CreateOrPatch does.
type unsavedChange struct {
	at Address
	// site is the line of the write.
	site string
	// read is the version that the caller had changed, and fields those that no write has stored since.
	read   object.Object
	fields []object.Path
}

// noteUnsaved is called before the write is sent. It returns a function for its error.
func (w *write) noteUnsaved() (ended func(error)) {
	s, read := w.session, w.changedOtherHalf()
	if read == nil {
		return func(error) {}
	}
	change := &unsavedChange{at: w.at, site: report.CallSite(), read: read}
	for _, c := range merge.Diff(contentOrNil(read), contentOrNil(w.obj)) {
		if c.InStatus() == (w.subresource == "") {
			change.fields = append(change.fields, c.Path)
		}
	}
	s.with(func() { remember(&s.unsaved, change) })
	return func(err error) {
		if err != nil {
			s.with(func() { change.fields = nil })
		}
	}
}

// changedOtherHalf returns the version that the caller read, if its object differs from that
// in the half that is not written. An object that was built afresh merely lacks that half.
func (w *write) changedOtherHalf() object.Object {
	if w.session == nil || !w.isWhole() || w.transient || w.dryRun || w.read == "" || w.obj.GetUID() == "" || w.at.Shape == views.Metadata {
		return nil
	}
	read := w.readCopy()
	if read == nil {
		return nil
	}
	if w.subresource == "" {
		if commit.SameStatus(w.obj, read) || commit.SameStatus(w.obj, object.EmptyLike(w.obj)) {
			return nil
		}
		return read
	}
	if sameOutsideStatus(w.obj, read) {
		return nil
	}
	return read
}

// sameOutsideStatus compares what an author can set of two objects of one Go type. It runs before
// every write of status, and so leaves out managedFields and converts nothing.
func sameOutsideStatus(a, b object.Object) bool {
	if !maps.Equal(a.GetLabels(), b.GetLabels()) || !maps.Equal(a.GetAnnotations(), b.GetAnnotations()) ||
		!slices.Equal(a.GetFinalizers(), b.GetFinalizers()) || !reflect.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences()) {
		return false
	}
	if untyped, ok := a.(runtime.Unstructured); ok {
		other, _ := b.(runtime.Unstructured)
		ours, theirs := maps.Clone(untyped.UnstructuredContent()), other.UnstructuredContent()
		for _, key := range [...]string{"metadata", "status"} {
			if delete(ours, key); theirs[key] != nil {
				ours[key] = theirs[key]
			}
		}
		return reflect.DeepEqual(ours, theirs)
	}
	ours, theirs := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for i := range ours.NumField() {
		field := ours.Type().Field(i)
		if field.IsExported() && field.Name != "TypeMeta" && field.Name != "ObjectMeta" && field.Name != "Status" &&
			!reflect.DeepEqual(ours.Field(i).Addr().Interface(), theirs.Field(i).Addr().Interface()) {
			return false
		}
	}
	return true
}

// readCopy returns the version that the caller read, in its Go type, or nil.
func (w *write) readCopy() object.Object {
	fits := func(obj object.Object) bool {
		return reflect.TypeOf(obj) == reflect.TypeOf(w.obj) && obj.GetResourceVersion() == w.read
	}
	// The view nearly always still has that version, so try it before the slower search.
	if view := w.at.view(); view != nil {
		if newest, _ := view.Lookup(w.at.Key).(object.Object); fits(newest) {
			return newest
		}
	}
	for _, c := range w.at.copies(w.session, w.read) {
		if fits(c.Object) {
			return c.Object
		}
	}
	return nil
}

// noteSaved forgets the unsaved fields that the answer to a write shows changed.
func (s *session) noteSaved(c *Client, e *views.Exchange) {
	s.with(func() {
		for _, change := range s.unsaved {
			if len(change.fields) == 0 || change.at.client != c || change.at.id() != c.addressOf(e).id() {
				continue
			}
			stored := object.EmptyLike(change.read)
			if e.Answer.Into(stored) != nil {
				change.fields = nil
			}
			for _, saved := range merge.Diff(contentOrNil(change.read), contentOrNil(stored)) {
				change.fields = slices.DeleteFunc(change.fields, func(field object.Path) bool { return field.LeadsTo(saved.Path) || saved.Path.LeadsTo(field) })
			}
		}
	})
}

func (s *session) reportUnsaved(ctx context.Context) {
	s.with(func() {
		for _, c := range s.unsaved {
			if len(c.fields) > 0 {
				c.at.client.reports.Add(ctx, report.Finding{Sort: report.UnsavedChange, Kind: c.at.kindName(), Object: c.at.Key, Fields: c.fields, At: c.site})
			}
		}
	})
}
