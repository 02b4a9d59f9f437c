package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/testapi"
)

type widget = testapi.Widget

var scheme = testapi.NewScheme()

// server is a control plane, with a client that is not counted.
type server struct {
	plane *controlplane.ControlPlane
	admin client.Client
}

func startServer(ctx context.Context) (*server, error) {
	plane, err := controlplane.Start(ctx, controlplane.Options{Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	s := &server{plane: plane}
	if err = controlplane.InstallCRDs(plane.Config(), testapi.CRDs()); err == nil {
		s.admin, err = client.New(plane.Config(), client.Options{Scheme: scheme, FieldOwner: "rival"})
	}
	if err != nil {
		return nil, errors.Join(err, plane.Stop())
	}
	return s, nil
}

func (s *server) stop() error { return s.plane.Stop() }

// populate creates a namespace with n widgets, ten of each color.
func (s *server) populate(ctx context.Context, n int) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
	if err := s.admin.Create(ctx, namespace); err != nil {
		return "", err
	}
	return namespace.Name, inParallel(n, func(i int) error {
		w := named(namespace.Name, i)
		w.Labels = map[string]string{"app": "bench", "tier": fmt.Sprint(i % 3)}
		w.Spec = testapi.Spec{Color: fmt.Sprint("color-", i/10), Size: 1, Replicas: 1}
		return s.admin.Create(ctx, w)
	})
}

func named(namespace string, i int) *widget {
	return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("w-", i)}}
}

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func (s *server) read(ctx context.Context, like *widget) (*widget, error) {
	w := &widget{}
	return w, s.admin.Get(ctx, client.ObjectKeyFromObject(like), w)
}
