package proxy

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/websocket"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/wire"
)

// errUpgraded tells ReverseProxy that the response has been served as a WebSocket.
var errUpgraded = errors.New("the connection was upgraded")

// isWebSocketWatch reports whether r is a watch that the proxy upgrades itself, as fabric8
// sends them. It is a plain watch from there on, so holds, bases and faults all apply.
func isWebSocketWatch(r *http.Request, target wire.Target) bool {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	return target.Verb == wire.Watch && strings.EqualFold(r.Header.Get("Upgrade"), "websocket") &&
		!strings.Contains(accept, "cbor") && !strings.Contains(accept, "yaml")
}

func removeUpgrade(header http.Header) {
	for name := range header {
		if name == "Upgrade" || name == "Connection" || strings.HasPrefix(name, "Sec-Websocket-") {
			delete(header, name)
		}
	}
}

// serveWebSocket sends each event of a watch as one message, as the API server does:
// text for JSON, and binary for protobuf. It ends with the watch, the program or ctx.
func serveWebSocket(ctx context.Context, w http.ResponseWriter, r *http.Request, watch *http.Response, cancel func()) {
	websocket.Server{Handler: func(conn *websocket.Conn) {
		// A deadline also ends a write to a program that has stopped reading.
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(time.Second)) })()
		go func() {
			_, _ = io.Copy(io.Discard, conn) // This answers pings, and returns when the program closes.
			cancel()
		}()
		var err error
		if strings.HasPrefix(watch.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
			err = sendProtobuf(conn, watch.Body)
		} else {
			err = sendJSON(conn, watch.Body)
		}
		// A watch that broke gets no closing message, so that the program sees a break too.
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			_ = conn.Close() // The program may have gone.
		}
	}}.ServeHTTP(w, r)
}

// Both senders read again only after sending all that they have read.
// That is how a tap knows that an event was passed on.

func sendJSON(conn *websocket.Conn, events io.Reader) error {
	for decoder := json.NewDecoder(events); ; {
		var event json.RawMessage
		if err := decoder.Decode(&event); err != nil {
			return err
		}
		if err := websocket.Message.Send(conn, string(event)+"\n"); err != nil {
			return err
		}
	}
}

func sendProtobuf(conn *websocket.Conn, events io.Reader) error {
	for {
		var length uint32
		if err := binary.Read(events, binary.BigEndian, &length); err != nil {
			return err
		}
		if length > MaxResponse {
			return errors.New("the event is too long")
		}
		event := make([]byte, length)
		if _, err := io.ReadFull(events, event); err != nil {
			return err
		}
		if err := websocket.Message.Send(conn, event); err != nil {
			return err
		}
	}
}
