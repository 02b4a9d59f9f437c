package wire

import (
	"bytes"
	"net/http"
	"strconv"
)

// maxPreallocated is above what etcd stores of one object.
const maxPreallocated = 4 << 20

// ReadResponse returns the body of resp, and leaves resp with one that can be read again.
func ReadResponse(resp *http.Response) ([]byte, error) {
	if body, ok := resp.Body.(*bufferedBody); ok {
		return body.data, nil
	}
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxPreallocated)+bytes.MinRead))
	_, err := buffer.ReadFrom(resp.Body)
	_ = resp.Body.Close() // All that can be read has been.
	if err != nil {
		return nil, err
	}
	resp.Body = newBufferedBody(buffer.Bytes())
	return buffer.Bytes(), nil
}

// SetResponse replaces the body of resp.
func SetResponse(resp *http.Response, contentType string, body []byte) {
	resp.Header.Set("Content-Type", contentType)
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Body, resp.ContentLength = newBufferedBody(body), int64(len(body))
}

// bufferedBody lets each of Truce's transports look at an answer without another copy.
type bufferedBody struct {
	bytes.Reader
	data []byte
}

func newBufferedBody(data []byte) *bufferedBody {
	body := &bufferedBody{data: data}
	body.Reset(data)
	return body
}

func (*bufferedBody) Close() error { return nil }
