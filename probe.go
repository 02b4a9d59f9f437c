package truce

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// probe finds Truce's client beneath wrappers, which offer no way to unwrap them.
// It travels in the context of a Get, which that client answers without reading.
type probe struct {
	client *truceClient
	// key is as it arrived: a wrapper may have filled in the namespace.
	key client.ObjectKey
}

type probeKey struct{}

// findClient returns Truce's client beneath c, and the address of obj. If c is
// not built on one, the client is nil, and the Get was a real one, into scratch.
func findClient(ctx context.Context, c client.Client, obj, scratch client.Object) (*truceClient, address, error) {
	var p probe
	err := c.Get(context.WithValue(ctx, probeKey{}, &p), client.ObjectKeyFromObject(obj), scratch)
	if p.client == nil {
		return nil, address{}, err
	}
	form, err := p.client.registry.FormOf(obj, p.client.Scheme())
	if err != nil {
		return p.client, address{}, err
	}
	at, err := p.client.live.locate(form.Kind, p.key)
	return p.client, at, err
}

func (c *truceClient) answerProbe(ctx context.Context, key client.ObjectKey) bool {
	p, ok := ctx.Value(probeKey{}).(*probe)
	if ok {
		p.client, p.key = c, key
	}
	return ok
}
