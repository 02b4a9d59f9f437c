package ownership

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/truce-k8s/truce/internal/apply/intent"
)

// An Heir is a field manager that uses Apply, and takes over the fields that its predecessors wrote by Update.
type Heir struct {
	Manager, Subresource string
	Part                 intent.Part
	Predecessors         []string
}

// Inherit returns entries with the predecessors' fields in the heir's Apply
// entry, or nil if there are none to move.
//
// Fields outside the heir's part stay. Without a status subresource one entry
// holds both parts, and the next apply would delete the one that it never sends.
func (h Heir) Inherit(entries []metav1.ManagedFieldsEntry) ([]metav1.ManagedFieldsEntry, error) {
	var moving, staying []metav1.ManagedFieldsEntry
	found := false
	for _, entry := range entries {
		if entry.Operation != metav1.ManagedFieldsOperationUpdate || entry.Subresource != h.Subresource ||
			entry.FieldsV1 == nil || !slices.Contains(h.Predecessors, entry.Manager) {
			moving = append(moving, *entry.DeepCopy())
			continue
		}
		ours, rest, err := h.split(entry)
		if err != nil {
			return nil, fmt.Errorf("reading the fields of manager %q: %w", entry.Manager, err)
		}
		moving, staying, found = append(moving, ours...), append(staying, rest...), found || len(ours) > 0
	}
	if !found {
		return nil, nil
	}
	holder := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: moving}}
	if err := csaupgrade.UpgradeManagedFields(holder, sets.New(h.Predecessors...), h.Manager, csaupgrade.Subresource(h.Subresource)); err != nil {
		return nil, err
	}
	return append(holder.ManagedFields, staying...), nil
}

// split returns at most one entry for the heir's part, and one for the other.
func (h Heir) split(entry metav1.ManagedFieldsEntry) (ours, rest []metav1.ManagedFieldsEntry, err error) {
	all := fieldpath.NewSet()
	data, err := json.Marshal(entry.FieldsV1)
	if err == nil {
		err = all.FromJSON(bytes.NewReader(data))
	}
	if err != nil {
		return nil, nil, err
	}
	part := all.RecursiveDifference(fieldpath.NewSet(fieldpath.MakePathOrDie("status")))
	if h.Part == intent.Status {
		part = all.Difference(part)
	}
	if ours, err = entryOf(entry, part); err != nil {
		return nil, nil, err
	}
	rest, err = entryOf(entry, all.Difference(part))
	return ours, rest, err
}

func entryOf(like metav1.ManagedFieldsEntry, fields *fieldpath.Set) ([]metav1.ManagedFieldsEntry, error) {
	if fields.Empty() {
		return nil, nil
	}
	data, err := fields.ToJSON()
	like.FieldsV1 = &metav1.FieldsV1{}
	err = errors.Join(err, like.FieldsV1.UnmarshalJSON(data))
	return []metav1.ManagedFieldsEntry{like}, err
}
