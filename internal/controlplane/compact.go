package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// compactionKey is where API servers tell each other what they have compacted.
const compactionKey = "compact_rev_key"

// etcdRequest has the fields that are used of etcd's JSON gateway.
type etcdRequest struct {
	Key      []byte `json:"key,omitempty"`
	Value    []byte `json:"value,omitempty"`
	Revision int64  `json:"revision,omitempty,string"`
}

// Compact makes etcd forget every version but the current ones, as the API
// server does every five minutes.
//
// From Kubernetes 1.34 the watch cache also serves old versions, and takes up
// to 15 seconds to follow. It has none after a restart, or with the feature
// gate ListFromCacheSnapshot off.
func (cp *ControlPlane) Compact(ctx context.Context) error {
	revision, err := cp.callEtcd(ctx, "range", etcdRequest{Key: []byte(compactionKey)})
	if err != nil {
		return err
	}
	// The put also advances the revision, so no two calls compact the same one.
	if _, err := cp.callEtcd(ctx, "put", etcdRequest{Key: []byte(compactionKey), Value: strconv.AppendInt(nil, revision, 10)}); err != nil {
		return err
	}
	_, err = cp.callEtcd(ctx, "compaction", etcdRequest{Revision: revision})
	return err
}

// callEtcd returns the store's revision after the call.
func (cp *ControlPlane) callEtcd(ctx context.Context, method string, request etcdRequest) (int64, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, cp.etcd.url.JoinPath("v3/kv", method).String(), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Close = true
	resp, err := cp.etcd.client.Do(req)
	if err != nil {
		return 0, fmt.Errorf("etcd %s: %w", method, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return 0, fmt.Errorf("etcd %s: %s: %s", method, resp.Status, reason)
	}
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil {
		return 0, fmt.Errorf("etcd %s: %w", method, err)
	}
	return answer.Header.Revision, nil
}
