package logscan

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// BenchmarkGiB runs the whole command on 1 GiB of ordinary log, by turns with
// grep -c, both from the page cache.
func BenchmarkGiB(b *testing.B) {
	const size = 1 << 30
	dir := b.TempDir()
	truce, path := filepath.Join(dir, "truce"), filepath.Join(dir, "log")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-o", truce, "github.com/truce-k8s/truce/cmd/truce").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	for _, format := range formats {
		b.Run(format, func(b *testing.B) {
			file, err := os.Create(path)
			if err != nil {
				b.Fatal(err)
			}
			if _, err := io.Copy(file, &repeater{block: ordinaryLog(format), size: size}); err != nil || file.Sync() != nil || file.Close() != nil {
				b.Fatal("writing the log: ", err)
			}
			var ours, greps usage
			for b.Loop() {
				greps.run(b, "grep", "-c", "the object has been modified", path)
				ours.run(b, truce, "explain", "--offline", "-o", "json", path)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.wall.Seconds()/float64(b.N), "s")
			b.ReportMetric(greps.wall.Seconds()/float64(b.N), "grep-s")
			b.ReportMetric(ours.wall.Seconds()/greps.wall.Seconds(), "x-grep-wall")
			b.ReportMetric(ours.cpu.Seconds()/greps.cpu.Seconds(), "x-grep-cpu")
			b.ReportMetric(float64(ours.peakKiB)/1024, "peak-MiB")
		})
	}
}

type usage struct {
	wall, cpu time.Duration
	peakKiB   int64
}

func (u *usage) run(b *testing.B, name string, args ...string) {
	cmd := exec.CommandContext(b.Context(), name, args...)
	cmd.Stdout = io.Discard // through a pipe: grep stops at the first match if it writes to /dev/null
	start := time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatal(err)
	}
	u.wall += time.Since(start)
	u.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	u.peakKiB = max(u.peakKiB, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
}
