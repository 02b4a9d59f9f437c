package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/truce-k8s/truce/trucetest"
)

// BenchmarkRunWatches reports the peak resident memory of the whole truce process.
// Over HTTP/1.1 each watch has a connection of its own.
func BenchmarkRunWatches(b *testing.B) {
	silenceLibraries()
	cluster := &trucetest.Cluster{}
	b.Cleanup(cluster.Stop)
	for name, protocol := range map[string]string{"http1": "http/1.1", "http2": "h2"} {
		b.Run(name, func(b *testing.B) {
			r := &runRig{Env: cluster.Env(b), t: b, dir: b.TempDir()}
			r.useCredentials(&api.AuthInfo{ClientCertificateData: r.Config.CertData, ClientKeyData: r.Config.KeyData})
			p := r.start("sh", "-c", `echo "$KUBECONFIG"; cat`)
			cfg, err := clientcmd.BuildConfigFromFlags("", p.line())
			r.must(err)
			cfg.QPS, cfg.NextProtos = -1, []string{protocol}
			maps := kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps(r.Namespace)
			watches := make([]watch.Interface, 1000)
			for i := range watches {
				watches[i], err = maps.Watch(b.Context(), metav1.ListOptions{ResourceVersion: "0"})
				r.must(err)
			}
			for b.Loop() {
				_, err := maps.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "m"}}, metav1.CreateOptions{})
				r.must(err)
				for _, w := range watches {
					if e := <-w.ResultChan(); e.Type != watch.Added {
						b.Fatalf("got %v", e)
					}
				}
			}
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
			r.must(err)
			peak, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 64)
			r.must(err)
			b.ReportMetric(peak/1024, "peak-MiB")
			for _, w := range watches {
				w.Stop()
			}
			p.finish(0)
		})
	}
}
