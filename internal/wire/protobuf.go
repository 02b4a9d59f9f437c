package wire

import (
	"bytes"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const protobufPrefix = "k8s\x00"

// Field numbers that all kinds share, from apimachinery's generated.proto files.
const (
	envelopeType, envelopeRaw            = 1, 2
	objectMetadata, listItems            = 1, 2
	metaName, metaNamespace              = 1, 3
	metaUID, metaVersion, metaDeletion   = 5, 6, 9
	eventType, eventObject, extensionRaw = 1, 2, 1
)

func parseEnvelope(data []byte) Body {
	envelope, ok := bytes.CutPrefix(data, []byte(protobufPrefix))
	var kind runtime.TypeMeta
	if !ok || kind.Unmarshal(protoField(envelope, envelopeType)) != nil {
		return Body{}
	}
	return parseMessage(protoField(envelope, envelopeRaw), schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind))
}

func parseMessage(message []byte, kind schema.GroupVersionKind) Body {
	o := Body{Kind: kind, Protobuf: true, data: message}
	if kind == statusKind {
		return o // Its first field is a list's metadata.
	}
	for number, value := range protoFields(protoField(message, objectMetadata)) {
		switch number {
		case metaName:
			o.Name = string(value)
		case metaNamespace:
			o.Namespace = string(value)
		case metaDeletion:
			o.Deleting = true
		case metaUID:
			o.UID = types.UID(value)
		case metaVersion:
			o.Version = string(value)
		}
	}
	return o
}

// protoFields yields a message's fields, without the length of those that have one.
// A malformed rest is yielded as field 0.
func protoFields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(message) > 0 {
			number, wireType, length := protowire.ConsumeField(message)
			if length < 0 {
				yield(0, message)
				return
			}
			_, _, tag := protowire.ConsumeTag(message)
			value := message[tag:length]
			if wireType == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if !yield(number, value) {
				return
			}
			message = message[length:]
		}
	}
}

func protoField(message []byte, want protowire.Number) []byte {
	for number, value := range protoFields(message) {
		if number == want {
			return value
		}
	}
	return nil
}

// keeps reports whether again, a message that was decoded and encoded again,
// has every field of original. Decoding silently drops the fields of a newer
// Kubernetes, and encoding adds empty ones that an older did not know.
func keeps(again, original []byte) bool {
	if bytes.Equal(again, original) {
		return true
	}
	kept := map[protowire.Number][][]byte{}
	for number, value := range protoFields(again) {
		kept[number] = append(kept[number], value)
	}
	for number, value := range protoFields(original) {
		if number == 0 || len(kept[number]) == 0 || !keeps(kept[number][0], value) {
			return false
		}
		kept[number] = kept[number][1:]
	}
	return true
}

// envelop returns a message as it travels.
func envelop(kind schema.GroupVersionKind, message []byte) []byte {
	envelope := runtime.Unknown{Raw: message}
	envelope.APIVersion, envelope.Kind = kind.ToAPIVersionAndKind()
	data, _ := envelope.Marshal() // It holds only strings and bytes.
	return append([]byte(protobufPrefix), data...)
}
