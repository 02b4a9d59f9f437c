package wire

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
)

var (
	errMalformed = errors.New("the body is not an object of the expected type")
	errLossy     = errors.New("the object has a kind or fields that this build does not know")
)

// Content decodes the whole object, or fails if that would lose any of it.
func (b Body) Content() (object.Map, error) {
	content, err := b.decode()
	if err == nil && !b.Kind.Empty() {
		content["apiVersion"], content["kind"] = b.Kind.ToAPIVersionAndKind()
	}
	return content, err
}

func (b Body) decode() (object.Map, error) {
	if !b.Protobuf {
		content, err := object.Decode(b.data)
		if err != nil || content == nil {
			return nil, errMalformed
		}
		return content, nil
	}
	typed, ok := object.NewBuiltIn(b.Kind)
	if !ok {
		return nil, errLossy
	}
	if err := b.Into(typed); err != nil {
		return nil, err
	}
	message, _ := typed.(object.Message)
	if again, err := message.Marshal(); err != nil || !keeps(again, b.data) {
		return nil, errLossy
	}
	return object.ToMap(typed)
}

// Into decodes the body into obj, which must be empty. A Go type drops the fields
// that it lacks, as it does in any client.
func (b Body) Into(obj runtime.Object) error {
	if untyped, ok := obj.(runtime.Unstructured); ok {
		content, err := b.Content()
		untyped.SetUnstructuredContent(content)
		return err
	}
	if message, ok := obj.(object.Message); b.Protobuf && (!ok || message.Unmarshal(b.data) != nil) || !b.Protobuf && json.Unmarshal(b.data, obj) != nil {
		return errMalformed
	}
	return nil
}

// MayHaveLostBytes reports whether the body is JSON with the character that stands
// in for bytes that are not UTF-8. The server stores such bytes, and protobuf carries them.
func (b Body) MayHaveLostBytes() bool {
	return !b.Protobuf && (bytes.Contains(b.data, []byte(`\ufffd`)) || bytes.Contains(b.data, []byte(string(utf8.RuneError))))
}

// EncodeProtobuf returns content as the body of a request. It fails if this
// build's Go type lacks one of its fields.
func EncodeProtobuf(kind schema.GroupVersionKind, content object.Map) ([]byte, error) {
	typed, ok := object.NewBuiltIn(kind)
	if !ok || runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(content, typed, true) != nil {
		return nil, errLossy
	}
	message, _ := typed.(object.Message)
	data, err := message.Marshal()
	return envelop(kind, data), err
}
