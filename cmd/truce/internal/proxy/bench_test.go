package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
)

// plain returns the Env's config without its fault injector.
func (r *rig) plain() *rest.Config {
	cfg := rest.CopyConfig(r.Config)
	cfg.WrapTransport, cfg.QPS = nil, -1
	return cfg
}

func benchRig(b *testing.B, hold time.Duration) (*rig, *corev1.ConfigMap) {
	env := cluster.Env(b)
	r := rigOn(b, env, proxy.Options{Upstream: (&rig{Env: env}).plain(), Hold: hold}, proxy.MergeUpdates)
	m := r.configMap("m")
	m.Data = map[string]string{"text": strings.Repeat("x", 2<<10)}
	r.Create(m)
	return r, m
}

func median(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2].Seconds() * 1000
}

// BenchmarkLatency alternates between the two ways, so that both meet the same load.
func BenchmarkLatency(b *testing.B) {
	for _, verb := range []string{"read", "write"} {
		for _, encoding := range []string{"json", "vnd.kubernetes.protobuf"} {
			b.Run(verb+"/"+strings.TrimPrefix(encoding, "vnd.kubernetes."), func(b *testing.B) {
				r, m := benchRig(b, time.Second) // No watch is open, so nothing is held.
				var clients [2]client.Client
				for i, cfg := range []*rest.Config{r.plain(), r.grant.Config()} {
					cfg.ContentType = "application/" + encoding
					clients[i] = connect(b, cfg)
				}
				var samples [2][]time.Duration
				for round := 0; b.Loop(); round++ {
					for i, c := range clients {
						start := time.Now()
						if m.Data["round"] = fmt.Sprint(round, i); verb == "write" {
							must(b, c.Update(b.Context(), m))
						} else {
							must(b, c.Get(b.Context(), client.ObjectKeyFromObject(m), m))
						}
						samples[i] = append(samples[i], time.Since(start))
					}
				}
				b.ReportMetric(median(samples[0]), "direct-ms")
				b.ReportMetric(median(samples[1])-median(samples[0]), "added-ms")
			})
		}
	}
}

// BenchmarkStaleReads counts how often a stock cache, read at once after a write, lacks it.
func BenchmarkStaleReads(b *testing.B) {
	for _, lag := range []time.Duration{0, 20 * time.Millisecond} {
		for _, way := range []string{"direct", "held"} {
			b.Run(fmt.Sprintf("lag=%s/%s", lag, way), func(b *testing.B) {
				r := rigOn(b, cluster.Env(b), proxy.Options{Hold: time.Second})
				r.Events("configmaps").Lag(lag)
				m := r.configMap("m")
				r.Create(m)
				cfg := r.grant.Config()
				if way == "direct" {
					cfg = rest.CopyConfig(r.Config)
				}
				informers, err := cache.New(cfg, cache.Options{DefaultNamespaces: map[string]cache.Config{r.Namespace: {}}})
				must(b, err)
				_, err = informers.GetInformer(b.Context(), m)
				must(b, err)
				go informers.Start(b.Context()) //nolint:errcheck // It ends with the benchmark.
				informers.WaitForCacheSync(b.Context())

				c, stale := connect(b, cfg), 0
				var samples []time.Duration
				for round := 0; b.Loop(); round++ {
					m.Data = map[string]string{"round": fmt.Sprint(round)}
					start := time.Now()
					must(b, c.Update(b.Context(), m))
					samples = append(samples, time.Since(start))
					var cached corev1.ConfigMap
					must(b, informers.Get(b.Context(), client.ObjectKeyFromObject(m), &cached))
					if cached.ResourceVersion != m.ResourceVersion {
						stale++
					}
				}
				b.ReportMetric(100*float64(stale)/float64(b.N), "%stale")
				b.ReportMetric(median(samples), "write-ms")
			})
		}
	}
}
