package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

const repeats = 200

var applyWork = work{
	name:       "apply",
	title:      "Repeated Apply of an unchanged intent",
	columns:    []string{"requests an apply", "µs an apply"},
	contenders: []contender{stockPlain, trucePlain},
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) { return reapply(ctx, s, c) }, nil
	},
}

func reapply(ctx context.Context, s *server, c contender) (figures []float64, err error) {
	namespace, err := s.populate(ctx, 0)
	if err != nil {
		return nil, err
	}
	p, err := c.start(ctx, s.plane.Config(), namespace, nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.stop()) }()
	apply := func() error {
		w := named(namespace, 0)
		if c.isTruce() {
			w.Spec.Color = "red"
			return truce.Apply(ctx, p.client, w, client.FieldOwner("bench"))
		}
		intent := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"color": "red"}}}
		intent.SetGroupVersionKind(testapi.GroupVersion.WithKind("Widget"))
		intent.SetNamespace(w.Namespace)
		intent.SetName(w.Name)
		return p.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(intent), client.FieldOwner("bench"))
	}
	if err := apply(); err != nil {
		return nil, err
	}
	p.faults.ResetLog()
	began := time.Now()
	for range repeats {
		if err := apply(); err != nil {
			return nil, err
		}
	}
	figures = []float64{p.requests() / repeats, float64(time.Since(began).Microseconds()) / repeats}
	stored, err := s.read(ctx, named(namespace, 0))
	if err == nil && stored.Spec.Color != "red" {
		err = fmt.Errorf("the color is %q", stored.Spec.Color)
	}
	return figures, err
}
