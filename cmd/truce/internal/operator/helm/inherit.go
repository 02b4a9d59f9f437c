package helm

import (
	"bytes"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// predecessors are the field managers that wrote nothing but the chart: the
// original operator, Helm, and this operator when it replaces an object.
var predecessors = sets.New("helm-operator", "helm", operator.FieldManager)

// anonymous is the name under which the original repairs drift. Any Go program
// that sets no user agent has it too, so only the chart's fields are taken from it.
const anonymous = "Go-http-client"

// inherit moves the predecessors' fields to our apply. Without that, a field that
// the chart drops would stay, as theirs.
func (p *pass) inherit(ctx context.Context, c change) error {
	for live := c.live; live != nil; {
		entries, changed, err := inherited(live, c.deployed)
		if err != nil || !changed {
			return err
		}
		patch, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{ResourceVersion: live.GetResourceVersion(), ManagedFields: entries}})
		if err != nil {
			return err
		}
		if err := p.client.Patch(ctx, live, client.RawPatch(types.MergePatchType, patch)); !apierrors.IsConflict(err) {
			return client.IgnoreNotFound(err)
		}
		if live, err = p.get(ctx, c.at); err != nil {
			return err
		}
	}
	return nil
}

// inherited returns live's managedFields as inherit would have them.
func inherited(live *unstructured.Unstructured, deployed object) (entries []metav1.ManagedFieldsEntry, changed bool, err error) {
	for _, entry := range live.GetManagedFields() {
		switch {
		case entry.Subresource != "" || entry.FieldsV1 == nil:
		case entry.Manager == operator.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply:
		case predecessors.Has(entry.Manager):
			entry.Operation, changed = metav1.ManagedFieldsOperationUpdate, true // Helm 4 applies.
		case entry.Manager == anonymous && entry.Operation == metav1.ManagedFieldsOperationUpdate && deployed.json != nil:
			charts, others, err := splitFields(entry, deployed.content().Object)
			if err != nil {
				return nil, false, err
			}
			if charts.FieldsV1 != nil {
				charts.Manager, changed = operator.FieldManager, true
				entries = append(entries, charts)
			}
			if entry = others; entry.FieldsV1 == nil {
				continue
			}
		}
		entries = append(entries, entry)
	}
	if !changed {
		return nil, false, nil
	}
	// csaupgrade merges one entry for each name, so each gets a name of its own.
	names := sets.New[string]()
	for i, entry := range entries {
		if predecessors.Has(entry.Manager) && entry.Subresource == "" && entry.Operation == metav1.ManagedFieldsOperationUpdate {
			entries[i].Manager = "predecessor-" + digestOf(entry.Manager, entry.APIVersion, entry.FieldsV1.GetRawString())
			names.Insert(entries[i].Manager)
		}
	}
	holder := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: entries}}
	err = csaupgrade.UpgradeManagedFields(holder, names, operator.FieldManager)
	return holder.ManagedFields, true, err
}

// splitFields parts an entry into the fields that content has, and the rest.
func splitFields(entry metav1.ManagedFieldsEntry, content map[string]any) (has, lacks metav1.ManagedFieldsEntry, err error) {
	all, within := fieldpath.NewSet(), fieldpath.NewSet()
	if err := all.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
		return has, lacks, err
	}
	for path := range all.All() {
		if hasPath(content, path) {
			within.Insert(path.Copy())
		}
	}
	if has, err = withFields(entry, within); err == nil {
		lacks, err = withFields(entry, all.Difference(within))
	}
	return has, lacks, err
}

func withFields(entry metav1.ManagedFieldsEntry, fields *fieldpath.Set) (metav1.ManagedFieldsEntry, error) {
	entry.FieldsV1 = nil
	if fields.Empty() {
		return entry, nil
	}
	raw, err := fields.ToJSON()
	entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return entry, err
}

func hasPath(content any, path fieldpath.Path) bool {
	if len(path) == 0 {
		return true
	}
	element := path[0]
	if element.FieldName != nil {
		fields, _ := content.(map[string]any)
		child, ok := fields[*element.FieldName]
		return ok && hasPath(child, path[1:])
	}
	items, _ := content.([]any)
	return slices.ContainsFunc(items, func(item any) bool { return selects(element, item) && hasPath(item, path[1:]) })
}

func selects(element fieldpath.PathElement, item any) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	// A key that the chart leaves out, such as a port's protocol, has its default.
	return element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		given, ok := fields[key.Name]
		return ok && !value.Equals(key.Value, value.NewValueInterface(given))
	})
}
