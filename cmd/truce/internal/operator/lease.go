package operator

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

// newLease returns the lock for the manager to hold. The manager is not asked to
// release it: it would try that also when it has failed to renew, and keep
// working meanwhile, which on a hanging connection is past the Lease's end.
func newLease(cfg *rest.Config, o Options) (*resourcelock.LeaseLock, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = max(o.RenewDeadline/2, time.Second) // One hung request must not cost the Lease.
	leases, err := coordinationv1.NewForConfig(cfg)
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.LeaseNamespace, Name: o.LeaseName},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}, err
}

// handOver frees the Lease if it is ours, so that no other replica waits for its end.
// All work must have stopped.
func handOver(ctx context.Context, lease *resourcelock.LeaseLock) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := lease.Get(ctx)
		switch {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil || record.HolderIdentity != lease.Identity():
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
		return lease.Update(ctx, *record)
	})
}

// quietAtStop returns log without the errors that the manager logs of an orderly stop, once ctx has ended:
// that it has lost the election, and that a request for the Lease was cancelled.
func quietAtStop(ctx context.Context, log logr.Logger) logr.Logger {
	if log.GetSink() == nil {
		return log
	}
	return log.WithSink(stopSink{log.GetSink(), ctx.Err})
}

type stopSink struct {
	logr.LogSink
	stopped func() error
}

func (s stopSink) Error(err error, message string, keysAndValues ...any) {
	if s.stopped() == nil || err == nil || err.Error() != "leader election lost" && !errors.Is(err, context.Canceled) {
		s.LogSink.Error(err, message, keysAndValues...)
	}
}

func (s stopSink) WithName(name string) logr.LogSink {
	return stopSink{s.LogSink.WithName(name), s.stopped}
}

func (s stopSink) WithValues(keysAndValues ...any) logr.LogSink {
	return stopSink{s.LogSink.WithValues(keysAndValues...), s.stopped}
}
