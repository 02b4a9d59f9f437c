package wire

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

var statusKind = schema.GroupVersionKind{Version: "v1", Kind: "Status"}

// Status decodes b if it is one.
func (b Body) Status() (status metav1.Status, ok bool) {
	switch {
	case b.Kind != statusKind:
	case b.Protobuf:
		ok = status.Unmarshal(b.data) == nil
	default:
		ok = json.Unmarshal(b.data, &status) == nil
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
	data, _ = status.Marshal()
	return runtime.ContentTypeProtobuf, envelop(statusKind, data)
}

// SetStatus makes resp the answer with status, in JSON or protobuf.
func SetStatus(resp *http.Response, status metav1.Status, protobuf bool) {
	contentType, data := EncodeStatus(status, protobuf)
	resp.StatusCode = int(status.Code)
	SetResponse(resp, contentType, data)
}
