// Package events splits the bytes of a watch into its events.
package events

import (
	"bytes"
	"encoding/binary"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/wire"
)

// maxEvent is well above what etcd stores, in any encoding.
const maxEvent = 16 << 20

// A Splitter finds the events in a copy of a watch's bytes. It is never in
// their way, so a stream that it misreads still reaches the client whole.
type Splitter struct {
	protobuf bool
	// partial is the start of an event whose end has not come.
	partial []byte
}

// NewSplitter returns nil unless the watch is in JSON or protobuf.
func NewSplitter(contentType string) *Splitter {
	switch mediaType := wire.MediaType(contentType); mediaType {
	case runtime.ContentTypeJSON, runtime.ContentTypeProtobuf:
		return &Splitter{protobuf: mediaType == runtime.ContentTypeProtobuf}
	}
	return nil
}

// Feed takes the next bytes and calls found for each event that they complete.
// The event's object may share memory with data. Once Feed has returned false,
// the stream is not understood and it must not be called again.
func (s *Splitter) Feed(data []byte, found func(wire.Event)) bool {
	searched := len(s.partial)
	if searched > 0 {
		s.partial = append(s.partial, data...)
		data = s.partial
	}
	rest := data
	for {
		frame, after, ok := s.cut(rest, searched)
		if !ok {
			break
		}
		found(wire.ParseEvent(frame, s.protobuf))
		rest, searched = after, 0
	}
	if len(rest) != len(s.partial) || len(rest) != len(data) {
		// A fresh copy, so that an idle watch holds no buffer.
		s.partial = append([]byte(nil), rest...)
	}
	return len(s.partial) <= maxEvent
}

func (s *Splitter) cut(data []byte, searched int) (frame, rest []byte, ok bool) {
	if !s.protobuf {
		end := bytes.IndexByte(data[searched:], '\n')
		return data[:searched+end+1], data[searched+end+1:], end >= 0
	}
	const header = 4
	if len(data) < header || int64(len(data)-header) < int64(binary.BigEndian.Uint32(data)) {
		return nil, nil, false
	}
	end := header + int(binary.BigEndian.Uint32(data))
	return data[header:end], data[end:], true
}
