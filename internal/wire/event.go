package wire

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// Event is one message of a watch.
type Event struct {
	Type   watch.EventType
	Object Body
}

// ParseEvent reads one frame of a watch. The event's object may share memory with frame.
func ParseEvent(frame []byte, protobuf bool) Event {
	if protobuf {
		return Event{watch.EventType(protoField(frame, eventType)), parseEnvelope(protoField(protoField(frame, eventObject), extensionRaw))}
	}
	var event struct {
		Type   watch.EventType `json:"type"`
		Object rawJSON         `json:"object"`
	}
	_ = decodeJSON(frame, &event) // An event that does not decode is about nothing.
	return Event{event.Type, parseJSON(event.Object, schema.GroupVersionKind{})}
}
