package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	watchLag = 200 * time.Millisecond
	// rivalEvery is how often the rival annotates each resource.
	rivalEvery = 500 * time.Millisecond
)

// contend runs a playbook that writes status twice, while a rival annotates.
func (s *server) contend(ctx context.Context, n int) (err error) {
	r, err := s.start(ctx, "ansible/fixture/contend.yaml", "--ansible-collections-path=../cmd/truce/internal/operator/ansible/testdata/collections")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.stop()) }()
	r.faults.Lag("memcacheds", watchLag)
	r.faults.Lag("configmaps", watchLag)
	name := func(i int) string { return fmt.Sprint("m-", i%n) }
	began := time.Now()
	for i := range n {
		if err := s.admin.Create(ctx, r.memcached(name(i))); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	done, annotations := make(chan struct{}), 0
	group.Go(func() error {
		for tick := time.Tick(rivalEvery / time.Duration(n)); ; annotations++ {
			select {
			case <-done:
				return nil
			case <-tick:
			}
			if err := s.annotate(ctx, r.memcached(name(annotations)), annotations); err != nil {
				return err
			}
		}
	})
	group.Go(func() error {
		defer close(done)
		for i := range n {
			cr := r.memcached(name(i))
			if err := s.awaitSuccess(ctx, cr); err != nil {
				return err
			}
			if steps, _, _ := unstructured.NestedStringMap(cr.Object, "status", "steps"); len(steps) != 2 {
				return fmt.Errorf("%s has lost status: its steps are %v", cr.GetName(), steps)
			}
		}
		return nil
	})
	if err := errors.Join(group.Wait(), r.stop()); err != nil {
		return err
	}
	complaints, err := r.operator.LogLines(complaint)
	if err != nil {
		return err
	}
	fmt.Printf("%d resources, %d annotations by a rival, %s of watch lag: all successful after %.0f s; %d answers were 409; %d conflict or error lines\n",
		n, annotations, watchLag, time.Since(began).Seconds(), r.conflicts.Load(), len(complaints))
	if len(complaints) > 0 {
		return fmt.Errorf("the log has:\n%s", strings.Join(complaints, ""))
	}
	return nil
}
