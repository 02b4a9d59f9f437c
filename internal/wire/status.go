package wire

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

var statusKind = schema.GroupVersionKind{Version: "v1", Kind: "Status"}

// Status decodes o if it is one.
func (o Body) Status() (status metav1.Status, ok bool) {
	switch {
	case o.Kind != statusKind:
	case o.Protobuf:
		ok = status.Unmarshal(o.data) == nil
	default:
		ok = json.Unmarshal(o.data, &status) == nil
	}
	return status, ok
}

// EncodeStatus returns status as the server would send it.
func EncodeStatus(status metav1.Status, protobuf bool) (contentType string, data []byte) {
	// A Status holds only strings and numbers, so none of this can fail.
	status.APIVersion, status.Kind = statusKind.ToAPIVersionAndKind()
	if !protobuf {
		data, _ = json.Marshal(status)
		return runtime.ContentTypeJSON, append(data, '\n')
	}
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: status.APIVersion, Kind: status.Kind}}
	envelope.Raw, _ = status.Marshal()
	data, _ = envelope.Marshal()
	return runtime.ContentTypeProtobuf, append([]byte(protobufPrefix), data...)
}
