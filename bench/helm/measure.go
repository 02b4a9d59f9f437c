package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/controlplane"
)

const (
	namespace = "default"
	// period is short so that an idle one can be watched. Passes do the same at any period.
	period = 5 * time.Second

	rivalEvery = 200 * time.Millisecond
	rivalFor   = 10 * time.Second
	repairs    = 10

	requestsMetric = "rest_client_requests_total"
)

var siteKind = schema.GroupVersionKind{Group: "bench.example.com", Version: "v1", Kind: "Site"}

type load struct {
	resources int
	rival     bool
}

type result struct {
	load
	annotations                       int64
	deployedAfter, cpu, slowestRepair time.Duration
	requests, idleRequests, revisions int
	complaints                        []string
	peakMiB, anonymousMiB             float64
}

// requestsEach includes the operator's start.
func (r result) requestsEach() float64 { return float64(r.requests) / float64(r.resources) }

// A cluster is a new server with an operator that has started.
type cluster struct {
	admin      client.WithWatch
	kubeconfig string
	operator   *process
}

// withOperator gives work a cluster, and ten minutes.
func withOperator(ctx context.Context, truce, fixture string, work func(context.Context, cluster) error) (err error) {
	plane, err := controlplane.Start(ctx, controlplane.Options{Progress: os.Stderr, Flags: []string{"--service-cluster-ip-range=10.0.0.0/16"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()

	if err := controlplane.InstallCRDs(plane.Config(), nil, filepath.Join(fixture, "crd.yaml")); err != nil {
		return err
	}
	c := cluster{kubeconfig: filepath.Join(plane.Dir(), "bench.kubeconfig")}
	if c.admin, err = client.NewWithWatch(plane.Config(), client.Options{}); err != nil {
		return err
	}
	if _, err := plane.WriteKubeconfig(c.kubeconfig); err != nil {
		return err
	}
	if c.operator, err = startOperator(ctx, truce, filepath.Join(fixture, "watches.yaml"), c.kubeconfig); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.operator.Stop()) }()
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := c.operator.sum(ctx, "controller_runtime_max_concurrent_reconciles")
		return err == nil, nil
	}); err != nil {
		return fmt.Errorf("waiting for the operator to start: %w", err)
	}
	return work(ctx, c)
}

func measure(ctx context.Context, admin client.WithWatch, operator *process, l load) (r result, err error) {
	r.load = l
	if r.deployedAfter, r.annotations, err = deploy(ctx, admin, l); err != nil {
		return r, err
	}
	if r.cpu, err = operator.cpu(ctx); err != nil {
		return r, err
	}
	if r.requests, r.idleRequests, err = countRequests(ctx, operator, l); err != nil {
		return r, err
	}
	if r.slowestRepair, err = slowestRepair(ctx, admin, l); err != nil {
		return r, err
	}
	var releases corev1.SecretList
	if err := admin.List(ctx, &releases, client.MatchingLabels{"owner": "helm"}); err != nil {
		return r, err
	}
	r.revisions = len(releases.Items)
	if r.anonymousMiB, err = operator.memoryMiB("RssAnon"); err != nil {
		return r, err
	}
	if r.peakMiB, err = operator.memoryMiB("VmHWM"); err != nil {
		return r, err
	}
	r.complaints, err = operator.LogLines(complaint)
	return r, err
}

func site(i int) *unstructured.Unstructured {
	s := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": int64(2)}}}
	s.SetGroupVersionKind(siteKind)
	s.SetNamespace(namespace)
	s.SetName(fmt.Sprint("site-", i))
	return s
}

// deploy creates all resources at once, and returns when they are deployed and the rival has stopped.
func deploy(ctx context.Context, admin client.WithWatch, l load) (after time.Duration, annotations int64, err error) {
	sites := &unstructured.UnstructuredList{}
	sites.SetGroupVersionKind(siteKind.GroupVersion().WithKind("SiteList"))
	if err := admin.List(ctx, sites); err != nil {
		return 0, 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	// The server ends a watch that falls behind, as this one does under the rival.
	events, err := watchtools.NewRetryWatcherWithContext(ctx, sites.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return admin.Watch(ctx, sites, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return 0, 0, err
	}
	defer events.Stop()

	var annotated atomic.Int64
	start := time.Now()
	for i := range l.resources {
		group.Go(func() error {
			if err := admin.Create(ctx, site(i)); err != nil || !l.rival {
				return err
			}
			for tick, end := time.Tick(rivalEvery), time.Now().Add(rivalFor); time.Now().Before(end); <-tick {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/seen":"%d"}}}`, annotated.Add(1))
				if err := admin.Patch(ctx, site(i), client.RawPatch(types.MergePatchType, patch)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		deployed := sets.New[string]()
		for event := range events.ResultChan() {
			if s, ok := event.Object.(*unstructured.Unstructured); ok && isDeployed(s) && deployed.Insert(s.GetName()).Len() == l.resources {
				after = time.Since(start)
				events.Stop()
				return nil
			}
		}
		return fmt.Errorf("the watch ended with %d deployed", deployed.Len())
	})
	err = group.Wait()
	return after, annotated.Load(), err
}

func isDeployed(site *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(site.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == "Deployed" {
			return condition["status"] == "True"
		}
	}
	return false
}

// countRequests lets one period pass for the work to end, and then watches another.
func countRequests(ctx context.Context, operator *process, l load) (untilQuiet, idle int, err error) {
	var requests, reconciles [2]float64
	for i := range 2 {
		select {
		case <-time.After(period + time.Second):
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
		if requests[i], err = operator.sum(ctx, requestsMetric); err != nil {
			return 0, 0, err
		}
		if reconciles[i], err = operator.sum(ctx, "controller_runtime_reconcile_total"); err != nil {
			return 0, 0, err
		}
	}
	if passes := int(reconciles[1] - reconciles[0]); passes < l.resources {
		return 0, 0, fmt.Errorf("the idle period had only %d reconciles", passes)
	}
	return int(requests[0]), int(requests[1] - requests[0]), nil
}

func slowestRepair(ctx context.Context, admin client.Client, l load) (slowest time.Duration, err error) {
	for i := range min(repairs, l.resources) {
		config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: site(i).GetName()}}
		start := time.Now()
		if err := admin.Delete(ctx, config); err != nil {
			return 0, err
		}
		if err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, false, func(ctx context.Context) (bool, error) {
			err := admin.Get(ctx, client.ObjectKeyFromObject(config), config)
			return err == nil, client.IgnoreNotFound(err)
		}); err != nil {
			return 0, err
		}
		slowest = max(slowest, time.Since(start))
	}
	return slowest, nil
}
