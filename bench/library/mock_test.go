//go:build unix

package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// mockUpdates answers each PUT with its own body at the next version, each patch with the last
// of those answers at the next version, and each delete with success. It passes other requests on.
type mockUpdates struct {
	next http.RoundTripper
	last *[]byte
}

func (m mockUpdates) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.Method == http.MethodPost {
		return m.next.RoundTrip(req)
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	switch req.Method {
	case http.MethodDelete:
		return respond(req, []byte(`{"kind":"Status","apiVersion":"v1","status":"Success"}`)), nil
	case http.MethodPatch:
		body = *m.last
	}
	key := []byte(`"resourceVersion":"`)
	head, tail, _ := bytes.Cut(body, key)
	digits, tail, _ := bytes.Cut(tail, []byte(`"`))
	version, err := strconv.Atoi(string(digits))
	if err != nil {
		return nil, err
	}
	*m.last = bytes.Join([][]byte{head, key, []byte(strconv.Itoa(version + 1_000_000)), []byte(`"`), tail}, nil)
	if strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata") {
		_, metadata, _ := bytes.Cut(*m.last, []byte(`"metadata":`))
		metadata, _, _ = bytes.Cut(metadata, []byte(`,"spec":`))
		return respond(req, fmt.Appendf(nil, `{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":%s}`, metadata)), nil
	}
	return respond(req, *m.last), nil
}

func respond(req *http.Request, answer []byte) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, Request: req, Header: http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(answer)), Body: io.NopCloser(bytes.NewReader(answer)),
	}
}
