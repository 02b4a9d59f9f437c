package fault

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// An event is one message of a watch.
type event struct {
	// frame is the message as it goes over the wire.
	frame   []byte
	arrived time.Time
	// change is set for an add, a modification or a delete.
	change bool
	// endsList is set for the bookmark that follows a watch-list's initial events.
	endsList bool
}

// An encoding is a wire format of watches: JSON, protobuf or CBOR.
type encoding struct {
	runtime.SerializerInfo
	// gone is the frame with which a server ends a watch that is too far behind.
	gone []byte
}

var mediaTypes = func() []runtime.SerializerInfo {
	scheme := runtime.NewScheme()
	return serializer.NewCodecFactory(scheme, serializer.WithSerializer(cbor.NewSerializerInfo)).SupportedMediaTypes()
}()

func encodingOf(contentType string) (encoding, error) {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if mediaType == runtime.ContentTypeCBORSequence {
		mediaType = runtime.ContentTypeCBOR
	}
	info, ok := runtime.SerializerInfoForMediaType(mediaTypes, mediaType)
	if !ok || info.StreamSerializer == nil {
		return encoding{}, fmt.Errorf("cannot inject faults into a watch of type %q", contentType)
	}

	enc := encoding{SerializerInfo: info}
	status := apierrors.NewResourceExpired("injected fault: too old resource version").Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	object, err := runtime.Encode(info.Serializer, &status)
	if err != nil {
		return encoding{}, err
	}
	message, err := runtime.Encode(info.StreamSerializer, &metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: object}})
	if err != nil {
		return encoding{}, err
	}
	enc.gone, err = enc.frame(message)
	return enc, err
}

func (enc encoding) frame(message []byte) ([]byte, error) {
	var frame bytes.Buffer
	if _, err := enc.StreamSerializer.NewFrameWriter(&frame).Write(message); err != nil {
		return nil, err
	}
	// The JSON framer drops the newline that clients in other languages split on.
	if enc.EncodesAsText && !bytes.HasSuffix(message, []byte("\n")) {
		frame.WriteByte('\n')
	}
	return frame.Bytes(), nil
}

// events returns a function that reads the next event of body.
func (enc encoding) events(body io.ReadCloser) func() (event, error) {
	messages := enc.StreamSerializer.NewFrameReader(body)
	return func() (event, error) {
		message, err := readMessage(messages)
		if err != nil {
			return event{}, err
		}
		var decoded metav1.WatchEvent
		if _, _, err := enc.StreamSerializer.Decode(message, ptr.To(metav1.SchemeGroupVersion.WithKind(metav1.WatchEventKind)), &decoded); err != nil {
			// The decoder's error may quote the message, and that may be a Secret.
			return event{}, fmt.Errorf("a watch event is not valid %s", enc.MediaType)
		}
		kind := watch.EventType(decoded.Type)
		frame, err := enc.frame(message)
		return event{
			frame:  frame,
			change: kind != watch.Bookmark && kind != watch.Error,
			// A bookmark holds nothing but a version and this annotation, whose
			// name is spelled out in every encoding.
			endsList: kind == watch.Bookmark && bytes.Contains(decoded.Object.Raw, []byte(metav1.InitialEventsAnnotationKey)),
		}, err
	}
}

// readMessage reads from a frame reader, which hands out a long message in parts.
func readMessage(messages io.Reader) ([]byte, error) {
	var message []byte
	for {
		part := make([]byte, max(4<<10, len(message)))
		n, err := messages.Read(part)
		message = slices.Concat(message, part[:n])
		if err != io.ErrShortBuffer { //nolint:errorlint // Frame readers return it bare.
			return message, err
		}
	}
}
