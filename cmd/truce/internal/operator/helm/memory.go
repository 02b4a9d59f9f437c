package helm

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// A release step's peak is about stepBytes, and bytesPerChartByte for each byte of its chart.
const (
	stepBytes         = 2 << 20
	bytesPerChartByte = 40
)

// memoryBudget lets only as many release steps run at once as fit in half of Go's memory limit.
type memoryBudget struct {
	size int64
	free *semaphore.Weighted
}

func newMemoryBudget(limit int64) *memoryBudget {
	return &memoryBudget{size: limit / 2, free: semaphore.NewWeighted(limit / 2)}
}

// run calls step once there is room for it. c can be nil.
func (b *memoryBudget) run(ctx context.Context, c *chart, step func(context.Context) error) error {
	need := int64(stepBytes)
	if c != nil {
		for _, file := range c.files {
			need += bytesPerChartByte * int64(len(file.Data))
		}
	}
	need = min(need, b.size)
	if err := b.free.Acquire(ctx, need); err != nil {
		return err
	}
	defer b.free.Release(need)
	return step(ctx)
}
