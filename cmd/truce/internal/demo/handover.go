package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const parentIndex = "parent"

var handover = Scenario{
	Name:       "handover",
	Summary:    "A leader creates a child and steps down, before the standby's cache has that child.",
	reconciles: 1,
	standby:    true,
	setUp: func(s *stage) (verdict, error) {
		var children corev1.ConfigMapList
		mine := client.MatchingLabels{parentIndex: s.widget.Name}
		err := errors.Join(
			// An index starts its informer at once, on the standby too.
			s.manager.GetFieldIndexer().IndexField(context.Background(), &corev1.ConfigMap{}, parentIndex, func(child client.Object) []string {
				return []string{child.GetLabels()[parentIndex]}
			}),
			s.manager.Add(beforeElection(func(ctx context.Context) error {
				s.faults.Hold("configmaps")
				if err := s.rival.Create(ctx, childOf(s.widget)); err != nil {
					return err
				}
				return s.formerLeader.Update(ctx, resourcelock.LeaderElectionRecord{LeaseDurationSeconds: 1})
			})),
			s.control("parent", &Widget{}, func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				result, err := childCreator{s.client}.Reconcile(ctx, req)
				s.note(s.rival.List(ctx, &children, client.InNamespace(req.Namespace), mine))
				return result, err
			}),
		)
		return func([]*Widget) string {
			if len(children.Items) != 1 {
				return fmt.Sprintf("%d children", len(children.Items))
			}
			return ""
		}, err
	},
}

type childCreator struct{ client.Client }

func (r childCreator) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var children corev1.ConfigMapList
	err := r.List(ctx, &children, client.InNamespace(req.Namespace), client.MatchingFields{parentIndex: req.Name})
	if err != nil || len(children.Items) > 0 {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.Create(ctx, childOf(req.NamespacedName))
}

func childOf(parent client.ObjectKey) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: ctrl.ObjectMeta{
		Namespace: parent.Namespace, GenerateName: parent.Name + "-", Labels: map[string]string{parentIndex: parent.Name},
	}}
}

// beforeElection runs once the manager's informers have synced.
type beforeElection func(context.Context) error

func (f beforeElection) Start(ctx context.Context) error { return f(ctx) }
func (beforeElection) NeedLeaderElection() bool          { return false }

// standBy makes the manager of options wait for a Lease that s.formerLeader holds.
// The election's requests are not counted.
func (s *stage) standBy(ctx context.Context, cfg *rest.Config, options *ctrl.Options) error {
	leases, err := coordinationv1.NewForConfig(cfg)
	if err != nil {
		return err
	}
	lock := func(identity string) resourcelock.Interface {
		return &resourcelock.LeaseLock{LeaseMeta: s.objectMeta(), Client: leases, LockConfig: resourcelock.ResourceLockConfig{Identity: identity}}
	}
	options.LeaderElection, options.LeaderElectionResourceLockInterface = true, lock("standby")
	options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = new(2*playTimeout), new(playTimeout), new(200*time.Millisecond)
	s.formerLeader = lock("former-leader")
	return s.formerLeader.Create(ctx, resourcelock.LeaderElectionRecord{
		HolderIdentity: s.formerLeader.Identity(), LeaseDurationSeconds: int(options.LeaseDuration.Seconds()),
	})
}
