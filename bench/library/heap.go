package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/testapi"
)

const (
	heapFlag    = "heap-child"
	heapObjects = 10_000
)

var heapWork = work{
	name:       "heap",
	title:      "Heap at 10,000 objects, after a controller has written each",
	columns:    []string{"MiB"},
	contenders: []contender{stock, truceUpdate},
	maxRounds:  3,
	prepare:    prepareHeap,
	ratios: func(t table) []ratio {
		return []ratio{{"Heap, over stock's", t.medians[truceUpdate][0] / t.medians[stock][0]}}
	},
}

// prepareHeap makes each run a process of its own, which holds nothing else.
func prepareHeap(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
	namespace, err := s.populate(ctx, heapObjects)
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(s.plane.Dir(), "kubeconfig")
	if _, err := s.plane.WriteKubeconfig(kubeconfig); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	run := 0
	return func(c contender) ([]float64, error) {
		run++
		phase := fmt.Sprintf("run-%03d", run)
		child := exec.CommandContext(ctx, self, "-"+heapFlag, string(c), kubeconfig, namespace, phase)
		child.Stderr = os.Stderr
		out, err := child.Output()
		if err != nil {
			return nil, err
		}
		var list testapi.WidgetList
		if err := s.admin.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		for _, w := range list.Items {
			if w.Status.Phase != phase {
				return nil, fmt.Errorf("%s was not written", w.Name)
			}
		}
		bytes, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
		return []float64{bytes / (1 << 20)}, err
	}, nil
}

func heapChild(ctx context.Context, name string, args []string) error {
	if len(args) != 3 {
		return errors.New("-" + heapFlag + " needs a kubeconfig, a namespace and a phase")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	cfg.QPS = -1
	var t tally
	p, err := contender(name).start(ctx, cfg, args[1], func(p *process) error {
		return t.addController(p, func(w *widget) bool {
			changed := w.Status.Phase != args[2]
			w.Status.Phase = args[2]
			return changed
		})
	})
	if err != nil {
		return err
	}
	if err := t.settle(ctx, p, quietFor); err != nil {
		return err
	}
	p.faults.ResetLog()
	time.Sleep(time.Second) // For the informer to take the last events.
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties sync.Pools.
	runtime.ReadMemStats(&stats)
	fmt.Println(stats.HeapAlloc)
	return p.stop()
}
