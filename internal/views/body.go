package views

import (
	"bytes"
	"errors"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

var (
	protobufPrefix = []byte("k8s\x00")
	statusKind     = schema.GroupVersionKind{Version: "v1", Kind: "Status"}
	metadataKind   = metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
	errNoProtobuf  = errors.New("the type cannot be read from protobuf")
)

// body is the body of a request or response. It is zero if it is
// neither JSON nor protobuf.
type body struct {
	data     []byte
	protobuf bool
	kind     schema.GroupVersionKind
	meta     metav1.ObjectMeta
	status   metav1.Status
}

// unwrap takes a protobuf message out of its envelope.
func unwrap(data []byte) *body {
	var unknown runtime.Unknown
	if envelope, ok := bytes.CutPrefix(data, protobufPrefix); ok && unknown.Unmarshal(envelope) == nil {
		return &body{data: unknown.Raw, protobuf: true, kind: unknown.GroupVersionKind()}
	}
	return &body{data: data}
}

func parseBody(data []byte) *body {
	b := unwrap(data)
	var head struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        struct {
			metav1.ObjectMeta `json:",inline"`
			// These are most of the metadata, and of no use here.
			ManagedFields ignored `json:"managedFields"`
		} `json:"metadata"`
	}
	var partial metav1.PartialObjectMetadata // In protobuf, every kind has its metadata in field 1.
	switch {
	case !b.protobuf && json.Unmarshal(data, &head) == nil:
		b.kind, b.meta = head.GroupVersionKind(), head.Metadata.ObjectMeta
	case b.protobuf && b.kind != statusKind && b.decode(&partial) == nil:
		b.meta = partial.ObjectMeta
	case b.kind != statusKind:
		return &body{}
	}
	if b.kind == statusKind && b.decode(&b.status) != nil {
		return &body{}
	}
	return b
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

func (b *body) decode(into runtime.Object) error {
	if !b.protobuf {
		return json.Unmarshal(b.data, into)
	}
	message, ok := into.(interface{ Unmarshal(data []byte) error })
	if !ok {
		return errNoProtobuf
	}
	return message.Unmarshal(b.data)
}

// deletes reports whether the body shows an object that nothing holds back from
// deletion. The server removes it in the same request, at a later version.
func (b *body) deletes() bool {
	grace := b.meta.DeletionGracePeriodSeconds
	return b.meta.DeletionTimestamp != nil && len(b.meta.Finalizers) == 0 && (grace == nil || *grace == 0)
}

// item is an object as an informer holds it.
type item interface {
	metav1.Object
	runtime.Object
}

// item returns the body as v's informer would receive it, or nil if it is not
// all there: a Scale, metadata alone, or another version of the kind.
func (b *body) item(v *View, resource schema.GroupVersionResource) item {
	whole := b.kind == v.form.Kind
	if !whole && (b.kind != metadataKind || v.form.Shape != Metadata || resource != v.resource) {
		return nil
	}
	object, _ := reflect.TypeAssert[item](reflect.New(v.itemType))
	if b.decode(object) != nil {
		return nil
	}
	if v.form.Shape == Typed {
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	} else {
		object.GetObjectKind().SetGroupVersionKind(v.form.Kind)
	}
	return object
}

// content returns the whole object behind object, or nil if it is not known.
func (b *body) content(v *View, object item) map[string]any {
	if b.kind != v.form.Kind || b.protobuf && v.form.Shape == Metadata {
		return nil
	}
	if b.protobuf {
		content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		return content
	}
	var whole unstructured.Unstructured
	if b.decode(&whole) != nil {
		return nil
	}
	return whole.Object
}
