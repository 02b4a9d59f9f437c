package demo

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// applyTries ends a run in which each retry meets the same conflict.
const applyTries = 3

var apply = Scenario{
	Name:       "apply",
	Summary:    "A Pod controller applies a typed object whose status, which it never set, is another's.",
	reconciles: 1,
	setUp: func(s *stage) (verdict, error) {
		const image = "registry.example/app:2"
		s.widgetless = true
		s.others = append(s.others, &corev1.ServiceAccount{ObjectMeta: s.objectMeta()}, idlePod(s.objectMeta(), image))
		r := imageCacher{Client: s.client, apply: s.contender.apply}
		var tries int
		var stored CachedImage
		judge := func([]*Widget) string {
			switch {
			case stored.Spec.SourceImage != image:
				return fmt.Sprintf("not stored in %d tries", applyTries)
			case !stored.Status.IsCached:
				return "the other controller's status is lost"
			}
			return ""
		}
		return judge, s.control("pod", &corev1.Pod{}, func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if tries++; tries > applyTries {
				return ctrl.Result{}, nil
			}
			if tries == 1 {
				cached := &CachedImage{ObjectMeta: s.objectMeta()}
				cached.Status.IsCached = true
				s.note(s.rival.Create(ctx, cached, client.FieldOwner("manager")))
			}
			result, err := r.Reconcile(ctx, req)
			var now CachedImage
			s.note(s.rival.Get(ctx, req.NamespacedName, &now))
			s.locked(func() { stored = now })
			return result, err
		})
	},
}

// idlePod returns a Pod that no cluster schedules, and that passes the restricted
// Pod Security level. It uses the ServiceAccount of its own name.
func idlePod(meta ctrl.ObjectMeta, image string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		SchedulingGates:    []corev1.PodSchedulingGate{{Name: widgetKind.Group + "/never"}},
		ServiceAccountName: meta.Name,
		Containers: []corev1.Container{{Name: "app", Image: image, SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
	}}
}

// An imageCacher asks for a copy of each Pod's image.
type imageCacher struct {
	client.Client
	apply applyFunc
}

func (r imageCacher) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var pod corev1.Pod
	if err := r.Get(ctx, req.NamespacedName, &pod); err != nil {
		return ctrl.Result{}, err
	}
	desired := &CachedImage{ObjectMeta: ctrl.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	desired.SetGroupVersionKind(cachedImageKind)
	desired.Spec.SourceImage = pod.Spec.Containers[0].Image
	return ctrl.Result{}, r.apply(ctx, r.Client, desired, client.FieldOwner("pod-controller"))
}
