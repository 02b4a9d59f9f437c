package wire

import (
	"net/http"

	jsoniter "github.com/json-iterator/go"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
)

var statusKind = schema.GroupVersionKind{Version: "v1", Kind: "Status"}

// Status decodes b if it is one.
func (b Body) Status() (metav1.Status, bool) {
	if b.Kind != statusKind {
		return metav1.Status{}, false
	}
	var status metav1.Status
	err := b.Into(&status)
	return status, err == nil
}

// DeletedUID returns the UID that the Status of a successful delete names, or "".
func (b Body) DeletedUID() types.UID {
	if b.Kind == statusKind && !b.Protobuf {
		return types.UID(jsoniter.Get(b.data, "details", "uid").ToString())
	}
	status, _ := b.Status()
	return ptr.Deref(status.Details, metav1.StatusDetails{}).UID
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
