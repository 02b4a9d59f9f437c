package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

func TestEventsAreFoundWhereverTheStreamIsCut(t *testing.T) {
	streams := map[string][]byte{}
	var want []string
	for i, kind := range []string{"ADDED", "MODIFIED", "DELETED"} {
		version := fmt.Sprint(i + 1)
		want = append(want, kind+" m "+version)
		streams[runtime.ContentTypeJSON] = fmt.Appendf(streams[runtime.ContentTypeJSON],
			`{"type":%q,"object":{"data":{"metadata":"\n"},"metadata":{"name":"m","resourceVersion":%q}}}`+"\n", kind, version)
		body, encodeErr := wire.EncodeProtobuf(corev1.SchemeGroupVersion.WithKind("ConfigMap"), object.Map{"metadata": object.Map{"name": "m", "resourceVersion": version}})
		frame, err := (&metav1.WatchEvent{Type: kind, Object: runtime.RawExtension{Raw: body}}).Marshal()
		if err = errors.Join(encodeErr, err); err != nil {
			t.Fatal(err)
		}
		streams[runtime.ContentTypeProtobuf] = append(binary.BigEndian.AppendUint32(streams[runtime.ContentTypeProtobuf], uint32(len(frame))), frame...)
	}
	for contentType, stream := range streams {
		for size := 1; size <= len(stream); size++ {
			var got []string
			s := NewSplitter(contentType + ";stream=watch")
			for chunk := range slices.Chunk(slices.Clone(stream), size) {
				s.Feed(chunk, func(e wire.Event) { got = append(got, fmt.Sprint(e.Type, " ", e.Object.Name, " ", e.Object.Version)) })
				clear(chunk) // The caller's buffer is used again.
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s in chunks of %d: got %q", contentType, size, got)
			}
		}
	}
}
