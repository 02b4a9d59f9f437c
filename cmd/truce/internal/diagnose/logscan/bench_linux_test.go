package logscan

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// BenchmarkCommand runs the whole command on a large log and on ten times that, by
// turns with grep -c, both from the page cache. The times are CPU time.
func BenchmarkCommand(b *testing.B) {
	dir := b.TempDir()
	truce, path := filepath.Join(dir, "truce"), filepath.Join(dir, "log")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-ldflags=-s -w", "-o", truce, "github.com/truce-k8s/truce/cmd/truce").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	for _, format := range formats {
		for _, mib := range []int{50, 500} {
			b.Run(fmt.Sprintf("%s/%dMiB", format, mib), func(b *testing.B) {
				file, err := os.Create(path)
				if err != nil {
					b.Fatal(err)
				}
				if _, err := io.Copy(file, &repeater{block: ordinaryLog(format), size: mib << 20}); err != nil || file.Close() != nil {
					b.Fatal("writing the log: ", err)
				}
				var ours, greps usage
				for b.Loop() {
					greps.run(b, "grep", "-c", "the object has been modified", path)
					ours.run(b, truce, "explain", "--offline", "-o", "json", path)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ours.cpu.Seconds()/float64(b.N), "s")
				b.ReportMetric(greps.cpu.Seconds()/float64(b.N), "grep-s")
				b.ReportMetric(float64(ours.peakKiB)/1024, "peak-MiB")
			})
		}
	}
}

type usage struct {
	cpu     time.Duration
	peakKiB int64
}

func (u *usage) run(b *testing.B, name string, args ...string) {
	cmd := exec.CommandContext(b.Context(), name, args...)
	cmd.Stdout = io.Discard // through a pipe: grep stops at the first match if it writes to /dev/null
	if err := cmd.Run(); err != nil {
		b.Fatal(err)
	}
	u.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	u.peakKiB = max(u.peakKiB, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
}
