package wire

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/truce-k8s/truce/internal/object"
)

var (
	errMalformed = errors.New("the body is not an object")
	errLossy     = errors.New("the object has a kind or fields that this build does not know")
)

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// Content decodes the whole object, or fails if that would lose any of it.
func (o Body) Content() (object.Map, error) {
	content, err := o.decode()
	if err == nil && !o.Kind.Empty() {
		content["apiVersion"], content["kind"] = o.Kind.ToAPIVersionAndKind()
	}
	return content, err
}

func (o Body) decode() (object.Map, error) {
	if !o.Protobuf {
		content, err := object.Decode(o.data)
		if err != nil || content == nil {
			return nil, errMalformed
		}
		return content, nil
	}
	blank, _ := scheme.Scheme.New(o.Kind)
	typed, ok := blank.(message)
	if !ok {
		return nil, errLossy
	}
	if typed.Unmarshal(o.data) != nil {
		return nil, errMalformed
	}
	if again, err := typed.Marshal(); err != nil || !keeps(again, o.data) {
		return nil, errLossy
	}
	return object.Normalize(typed)
}

// Typed returns content as it would be after a trip through protobuf, which
// spells out some zero values that JSON leaves out. Only then can the two be
// compared. It fails if the trip would lose anything.
func Typed(kind schema.GroupVersionKind, content object.Map) (object.Map, error) {
	typed, err := scheme.Scheme.New(kind)
	if err != nil || runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed) != nil {
		return nil, errLossy
	}
	view, err := object.Normalize(typed)
	if err != nil || !object.Covers(view, content) {
		return nil, errLossy
	}
	return view, nil
}
