package wire

import (
	"bytes"
	"mime"
	"strings"

	jsoniter "github.com/json-iterator/go"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// Body is an encoded object, list, patch or Status, and what identifies it.
// It is zero for a body that could not be read.
type Body struct {
	Kind                     schema.GroupVersionKind
	Namespace, Name, Version string
	Protobuf                 bool
	// data is JSON, or a protobuf message without its envelope.
	data []byte
}

// Parse reads a body. The result may share memory with data.
func ParseBody(contentType string, data []byte) Body {
	if bytes.HasPrefix(data, []byte(protobufPrefix)) {
		return parseEnvelope(data)
	}
	var err error
	switch mediaType, _, _ := mime.ParseMediaType(contentType); {
	case strings.HasSuffix(mediaType, "yaml"):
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

// parseJSON takes kind for an object that states none, as in a built-in kind's list.
func parseJSON(data []byte, kind schema.GroupVersionKind) Body {
	o := Body{Kind: kind, data: data}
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
			hasMetadata = iter.ReadObjectCB(o.readMetadataField)
		default:
			iter.Skip()
		}
		return iter.Error == nil && (apiVersion == "" || name == "" || !hasMetadata)
	})
	if name != "" {
		o.Kind = schema.FromAPIVersionAndKind(apiVersion, name)
	}
	return o
}

func (o *Body) readMetadataField(iter *jsoniter.Iterator, key string) bool {
	switch key {
	case "namespace":
		o.Namespace = readString(iter)
	case "name":
		o.Name = readString(iter)
	case "resourceVersion":
		o.Version = readString(iter)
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

// Size returns the length of the encoding.
func (o Body) Size() int { return len(o.data) }

// Clone returns a copy that shares no memory with the body it came from.
func (o Body) Clone() Body {
	o.data = bytes.Clone(o.data)
	return o
}

// Is reports whether o is a whole object of the resource's group and version,
// and not a Table, a Status or metadata alone.
func (o Body) Is(resource schema.GroupVersionResource) bool {
	return o.Kind.GroupVersion() == resource.GroupVersion() && o.Kind != statusKind && o.Name != ""
}

// Items returns the objects of a list.
func (o Body) Items() []Body {
	name, isList := strings.CutSuffix(o.Kind.Kind, "List")
	if !isList {
		return nil
	}
	kind := o.Kind.GroupVersion().WithKind(name)
	var items []Body
	if o.Protobuf {
		for number, item := range protoFields(o.data) {
			if number == listItems {
				items = append(items, parseMessage(item, kind))
			}
		}
		return items
	}
	var list struct {
		Items []rawJSON `json:"items"`
	}
	_ = decodeJSON(o.data, &list) // A list that does not decode has no items.
	for _, item := range list.Items {
		items = append(items, parseJSON(item, kind))
	}
	return items
}

// Metadata decodes the object's metadata. It is empty if there is none.
func (o Body) Metadata() *metav1.ObjectMeta {
	var meta metav1.ObjectMeta
	var err error
	if o.Protobuf {
		err = meta.Unmarshal(protoField(o.data, objectMetadata))
	} else {
		err = decodeJSON(o.data, &struct {
			Metadata *metav1.ObjectMeta `json:"metadata"`
		}{&meta})
	}
	if err != nil {
		return &metav1.ObjectMeta{}
	}
	return &meta
}

// FromContent encodes a decoded object.
func FromContent(content map[string]any) Body {
	data, err := json.Marshal(content)
	if err != nil {
		return Body{}
	}
	return ParseBody(runtime.ContentTypeJSON, data)
}
