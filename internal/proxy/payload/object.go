// Package payload reads the bodies that pass between a client and the API
// server, in any of its encodings, and decodes no more of them than is asked for.
//
// Its errors never quote a body, which may be a Secret.
package payload

import (
	"bytes"
	"mime"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// Object is an encoded object, list, patch or Status, and what identifies it.
// It is zero for a body that could not be read.
type Object struct {
	Kind                     schema.GroupVersionKind
	Namespace, Name, Version string
	Protobuf                 bool
	// data is JSON, or a protobuf message without its envelope.
	data []byte
}

// Parse reads a body. The result may share memory with data.
func Parse(contentType string, data []byte) Object {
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
		return Object{}
	}
	return parseJSON(data, schema.GroupVersionKind{})
}

// parseJSON takes kind for an object that states none, as in a built-in kind's list.
func parseJSON(data []byte, kind schema.GroupVersionKind) Object {
	o := Object{Kind: kind, data: data}
	var apiVersion, name string
	var metadata gjson.Result
	gjson.ParseBytes(data).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "apiVersion":
			apiVersion = value.Str
		case "kind":
			name = value.Str
		case "metadata":
			metadata = value
		}
		return apiVersion == "" || name == "" || !metadata.Exists()
	})
	// The clones keep these short strings from holding on to the whole body.
	if name != "" {
		o.Kind = schema.FromAPIVersionAndKind(strings.Clone(apiVersion), strings.Clone(name))
	}
	metadata.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "namespace":
			o.Namespace = strings.Clone(value.Str)
		case "name":
			o.Name = strings.Clone(value.Str)
		case "resourceVersion":
			o.Version = strings.Clone(value.Str)
		}
		return true
	})
	return o
}

// Size returns the length of the encoding.
func (o Object) Size() int { return len(o.data) }

// Clone returns a copy that shares no memory with the body it came from.
func (o Object) Clone() Object {
	o.data = bytes.Clone(o.data)
	return o
}

// Is reports whether o is a whole object of the resource's group and version,
// and not a Table, a Status or metadata alone.
func (o Object) Is(resource schema.GroupVersionResource) bool {
	return o.Kind.GroupVersion() == resource.GroupVersion() && o.Kind != statusKind && o.Name != ""
}

// Items returns the objects of a list.
func (o Object) Items() []Object {
	name, isList := strings.CutSuffix(o.Kind.Kind, "List")
	if !isList {
		return nil
	}
	kind := o.Kind.GroupVersion().WithKind(name)
	var items []Object
	if o.Protobuf {
		for number, item := range fields(o.data) {
			if number == listItems {
				items = append(items, parseMessage(item, kind))
			}
		}
		return items
	}
	gjson.GetBytes(o.data, "items").ForEach(func(_, item gjson.Result) bool {
		items = append(items, parseJSON([]byte(item.Raw), kind))
		return true
	})
	return items
}

// Metadata decodes the object's metadata. It is empty if there is none.
func (o Object) Metadata() *metav1.ObjectMeta {
	var meta metav1.ObjectMeta
	var err error
	if o.Protobuf {
		err = meta.Unmarshal(field(o.data, objectMetadata))
	} else {
		err = json.Unmarshal([]byte(gjson.GetBytes(o.data, "metadata").Raw), &meta)
	}
	if err != nil {
		return &metav1.ObjectMeta{}
	}
	return &meta
}

// FromContent encodes a decoded object.
func FromContent(content map[string]any) Object {
	data, err := json.Marshal(content)
	if err != nil {
		return Object{}
	}
	return Parse(runtime.ContentTypeJSON, data)
}
