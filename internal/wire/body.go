package wire

import (
	"bytes"
	stdjson "encoding/json"
	"io"
	"net/http"
	"strings"

	jsoniter "github.com/json-iterator/go"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/object"
)

// Body is an encoded object, list, patch or Status, and what identifies it.
// It is zero for a body that could not be read.
type Body struct {
	Kind                     schema.GroupVersionKind
	Namespace, Name, Version string
	UID                      types.UID
	// Deleting means that the object has a deletionTimestamp.
	Deleting bool
	Protobuf bool
	// data is JSON, or a protobuf message without its envelope.
	data []byte
}

// ParseBody reads a body. The result may share memory with data.
func ParseBody(contentType string, data []byte) Body {
	if bytes.HasPrefix(data, []byte(protobufPrefix)) {
		return parseEnvelope(data)
	}
	var err error
	switch mediaType := MediaType(contentType); {
	case strings.HasSuffix(mediaType, "yaml") && !stdjson.Valid(data): // An apply is most often JSON, whatever its type says.
		data, err = yaml.YAMLToJSON(data)
	case strings.HasSuffix(mediaType, "cbor"):
		var content map[string]any
		if err = cbor.Unmarshal(data, &content); err == nil {
			data, err = json.Marshal(content)
		}
	}
	if err != nil {
		return Body{}
	}
	return parseJSON(data, schema.GroupVersionKind{})
}

// MediaType returns a Content-Type without its parameters.
func MediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// DecodedBody is [ParseBody] for data that has been decoded into obj, of the given kind, unless obj is nil.
func DecodedBody(contentType string, data []byte, kind schema.GroupVersionKind, obj object.Object) Body {
	if obj == nil || contentType != runtime.ContentTypeJSON {
		return ParseBody(contentType, data)
	}
	return Body{
		Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName(), Version: obj.GetResourceVersion(), UID: obj.GetUID(),
		Deleting: obj.GetDeletionTimestamp() != nil, data: data,
	}
}

// RequestBody returns the body of a client's request, and leaves it unread.
func RequestBody(req *http.Request) Body {
	if req.GetBody == nil {
		return Body{}
	}
	reader, err := req.GetBody()
	if err != nil {
		return Body{}
	}
	data, _ := io.ReadAll(reader) // A partial body does not parse, which callers handle.
	return ParseBody(req.Header.Get("Content-Type"), data)
}

// parseJSON takes kind for an object that states none, as in a built-in kind's list.
func parseJSON(data []byte, kind schema.GroupVersionKind) Body {
	b := Body{Kind: kind, data: data}
	var apiVersion, name string
	hasMetadata := false
	iter := jsoniter.ConfigDefault.BorrowIterator(data)
	defer jsoniter.ConfigDefault.ReturnIterator(iter)
	iter.ReadObjectCB(func(iter *jsoniter.Iterator, key string) bool {
		switch {
		case key == "apiVersion":
			apiVersion = readString(iter)
		case key == "kind":
			name = readString(iter)
		case key == "metadata" && iter.WhatIsNext() == jsoniter.ObjectValue:
			hasMetadata = iter.ReadObjectCB(b.readMetadataField)
		default:
			iter.Skip()
		}
		return iter.Error == nil && (apiVersion == "" || name == "" || !hasMetadata)
	})
	if name != "" {
		b.Kind = schema.FromAPIVersionAndKind(apiVersion, name)
	}
	return b
}

func (b *Body) readMetadataField(iter *jsoniter.Iterator, key string) bool {
	switch key {
	case "namespace":
		b.Namespace = readString(iter)
	case "name":
		b.Name = readString(iter)
	case "resourceVersion":
		b.Version = readString(iter)
	case "deletionTimestamp":
		b.Deleting = readString(iter) != ""
	case "uid":
		b.UID = types.UID(readString(iter))
	default:
		iter.Skip()
	}
	return iter.Error == nil
}

// readString returns "" for a value of any other type.
func readString(iter *jsoniter.Iterator) string {
	if iter.WhatIsNext() == jsoniter.StringValue {
		return iter.ReadString()
	}
	iter.Skip()
	return ""
}

// rawJSON keeps a part of a body undecoded.
type rawJSON = jsoniter.RawMessage

// decodeJSON fills the fields that into has, and skips the rest without building it.
var decodeJSON = jsoniter.Config{CaseSensitive: true}.Froze().Unmarshal

// JSON returns the body in that encoding, or nil if it is protobuf.
func (b Body) JSON() []byte {
	if b.Protobuf {
		return nil
	}
	return b.data
}

// Size returns the length of the encoding.
func (b Body) Size() int { return len(b.data) }

// Clone returns a copy that shares no memory with the body it came from.
func (b Body) Clone() Body {
	b.data = bytes.Clone(b.data)
	return b
}

// Is reports whether b is a whole object of the resource's group and version,
// and not a Table, a Status or metadata alone.
func (b Body) Is(resource schema.GroupVersionResource) bool {
	return b.Kind.GroupVersion() == resource.GroupVersion() && b.Kind != statusKind && b.Name != ""
}

// Items returns the objects of a list.
func (b Body) Items() []Body {
	name, isList := strings.CutSuffix(b.Kind.Kind, "List")
	if !isList {
		return nil
	}
	kind := b.Kind.GroupVersion().WithKind(name)
	var items []Body
	if b.Protobuf {
		for number, item := range protoFields(b.data) {
			if number == listItems {
				items = append(items, parseMessage(item, kind))
			}
		}
		return items
	}
	var list struct {
		Items []rawJSON `json:"items"`
	}
	_ = decodeJSON(b.data, &list) // A list that does not decode has no items.
	for _, item := range list.Items {
		items = append(items, parseJSON(item, kind))
	}
	return items
}

// Metadata decodes the object's metadata, which is empty if there is none.
// managedFields may be left out.
func (b Body) Metadata() *metav1.ObjectMeta {
	var meta metav1.ObjectMeta
	var err error
	if b.Protobuf {
		err = meta.Unmarshal(protoField(b.data, objectMetadata))
	} else {
		type withoutManagedFields struct {
			*metav1.ObjectMeta
			Skipped rawJSON `json:"managedFields"`
		}
		err = decodeJSON(b.data, &struct {
			Metadata withoutManagedFields `json:"metadata"`
		}{withoutManagedFields{ObjectMeta: &meta}})
	}
	if err != nil {
		return &metav1.ObjectMeta{}
	}
	return &meta
}

// Deletes reports whether metadata shows an object that nothing holds back from
// deletion. The server removes it in the same request, at a later version.
func Deletes(metadata metav1.Object) bool {
	grace := metadata.GetDeletionGracePeriodSeconds()
	return metadata.GetDeletionTimestamp() != nil && len(metadata.GetFinalizers()) == 0 && (grace == nil || *grace == 0)
}

// Deletes is the function [Deletes] for an encoded object.
func (b Body) Deletes() bool { return b.Deleting && Deletes(b.Metadata()) }

// FromContent encodes a decoded object.
func FromContent(content map[string]any) Body {
	data, err := json.Marshal(content)
	if err != nil {
		return Body{}
	}
	return ParseBody(runtime.ContentTypeJSON, data)
}
