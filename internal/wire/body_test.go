package wire

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
)

func marshal(t *testing.T, m object.Message) []byte {
	t.Helper()
	data, err := m.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func enveloped(t *testing.T, raw []byte) []byte {
	return append([]byte(protobufPrefix), marshal(t, &runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Raw: raw})...)
}

func withField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func TestProtobufIsDecodedWholeOrNotAtAll(t *testing.T) {
	older := withField(nil, metaName, []byte("m")) // It lacks fields that this build always writes.
	if content, err := ParseBody("", enveloped(t, withField(nil, objectMetadata, older))).Content(); err != nil || content["kind"] != "ConfigMap" {
		t.Errorf("an older client's object: got %v, %v", content, err)
	}
	newer := withField(older, 99, []byte("unknown"))
	if content, err := ParseBody("", enveloped(t, withField(nil, objectMetadata, newer))).Content(); err == nil {
		t.Errorf("a newer client's field was dropped: %v", content)
	}
}

func FuzzAnyBodyIsSafeToRead(f *testing.F) {
	for _, seed := range []string{"", "null", `[{"path": 1}]`, `{"kind": "List", "items": [1, {}]}` + "\n", "k8s\x00\x0a\xff", "\x00\x00\x00\x01\x12"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, runtime.ContentTypeYAML, runtime.ContentTypeCBOR} {
			o := ParseBody(contentType, data)
			o.Items()
			o.Lock()
			o.Metadata()
			if content, err := o.Content(); (content == nil) == (err == nil) {
				t.Errorf("got %v and %v", content, err)
			}
			ParseEvent(data, contentType == runtime.ContentTypeProtobuf)
		}
	})
}
