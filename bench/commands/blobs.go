package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
)

const blobsPath = "/apis/bench.example.com/v1/namespaces/default/blobs"

// A connection sends JSON and decodes nothing, so that its own work hides none of a proxy's.
type connection struct {
	client *http.Client
	host   string
}

func connect(cfg *rest.Config) (connection, error) {
	client, err := rest.HTTPClientFor(cfg)
	return connection{client, strings.TrimSuffix(cfg.Host, "/")}, err
}

// open sends a request about Blobs. A PATCH is a merge patch.
func (c connection) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.host+blobsPath+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		reason, _ := io.ReadAll(response.Body) // The status is the error.
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, reason)
	}
	return response.Body, nil
}

func (c connection) send(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(answer)
}

// newBlob returns an object of about size bytes, nearly all in a list of small items.
func newBlob(name, set string, size int) []byte {
	blob := fmt.Appendf(nil, `{"apiVersion":"bench.example.com/v1","kind":"Blob","metadata":{"name":%q,"labels":{"set":%q}},"spec":{"round":0,"routes":[`, name, set)
	for i := 0; len(blob) < size; i++ {
		blob = fmt.Appendf(blob, `{"backend":"service-%d.shop.svc.cluster.local","path":"/api/v1/items/%[1]d","port":8080,"weight":%d},`, i, i%100)
	}
	return append(blob[:len(blob)-1], "]}}"...)
}

func roundPatch(round int) []byte { return fmt.Appendf(nil, `{"spec":{"round":%d}}`, round) }

var versionField = regexp.MustCompile(`"resourceVersion":"(\d+)"`)

// versionOf takes an object that the server has sent.
func versionOf(blob []byte) string { return string(versionField.FindSubmatch(blob)[1]) }
