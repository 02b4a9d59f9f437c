package truce_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

// informerRole can watch and delete, and cannot get.
var informerRole = rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list", "watch", "create", "delete", "deletecollection"}}

func TestADeleteSparesAReplacement(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(ctx context.Context, o *operator, read *corev1.Pod) error{
		"of what was read": func(ctx context.Context, o *operator, read *corev1.Pod) error { return o.c.Delete(ctx, read) },
		"by its name":      func(ctx context.Context, o *operator, _ *corev1.Pod) error { return o.c.Delete(ctx, o.pod("p")) },
		"by an eviction": func(ctx context.Context, o *operator, read *corev1.Pod) error {
			return o.c.SubResource("eviction").Create(ctx, read, &policyv1.Eviction{})
		},
		"by a clientset": func(ctx context.Context, o *operator, _ *corev1.Pod) error {
			return kubernetes.NewForConfigOrDie(o.mgr.GetConfig()).CoreV1().Pods(o.Namespace).Delete(ctx, "p", metav1.DeleteOptions{})
		},
		"by a clientset's eviction": func(ctx context.Context, o *operator, _ *corev1.Pod) error {
			return kubernetes.NewForConfigOrDie(o.mgr.GetConfig()).CoreV1().Pods(o.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: o.meta("p")})
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := startOn(t, cluster.Env(t).AsRole(informerRole), nil)
			old, replacement := o.pod("p"), o.pod("p")
			o.Create(old)
			o.freeze("pods", old)
			must(t, o.Client.Delete(t.Context(), old))
			o.Create(replacement)
			deleteIf := func(doomed *corev1.Pod) int {
				return o.settle(func(ctx context.Context) error {
					pod := &corev1.Pod{}
					if must(t, o.c.Get(ctx, o.key("p"), pod)); pod.UID == doomed.UID {
						_ = remove(ctx, o, pod) // The rerun must not depend on the error.
					}
					return nil
				})
			}
			equal(t, "the runs", deleteIf(old), 2)
			must(t, o.Client.Get(t.Context(), o.key("p"), &corev1.Pod{}))
			equal(t, "the runs with no replacement", deleteIf(replacement), 1)
			o.wantGone("p", &corev1.Pod{})
		})
	}
}

func TestWhereADeleteIsAsOnStock(t *testing.T) {
	t.Parallel()
	replaced := func(t *testing.T) (*operator, *widget) {
		o := start(t)
		old := o.frozenWidget()
		must(t, o.Client.Delete(t.Context(), old))
		o.Create(o.widget("w"))
		return o, old
	}
	t.Run("outside a reconcile", func(t *testing.T) {
		o, old := replaced(t)
		must(t, o.c.Delete(t.Context(), old))
		o.wantGone("w", &widget{})
	})
	t.Run("in the end, if no rerun reads the object", func(t *testing.T) {
		o, old := replaced(t)
		equal(t, "the runs", o.settle(func(ctx context.Context) error { return o.c.Delete(ctx, old) }), 3)
		o.wantGone("w", &widget{})
	})
	t.Run("if the reconcile has made the replacement", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		equal(t, "the runs", o.settle(func(ctx context.Context) error {
			old := o.read(ctx)
			must(t, o.c.Delete(ctx, old))
			must(t, o.c.Create(ctx, o.widget("w")))
			return o.c.Delete(ctx, old)
		}), 1)
		o.wantGone("w", &widget{})
	})
	t.Run("also without its context", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		result, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
			old := o.read(ctx)
			must(t, o.c.Delete(ctx, old))
			must(t, o.c.Create(t.Context(), o.widget("w")))
			return o.c.Delete(ctx, old)
		})
		equal(t, "the reconcile is done", err == nil && result.IsZero(), true)
	})
	t.Run("for a renamed copy of another object", func(t *testing.T) {
		o := start(t)
		o.Create(o.widget("mirror"))
		o.frozenWidget()
		equal(t, "the runs", o.settle(func(ctx context.Context) error {
			mirror := o.read(ctx)
			mirror.Name = "mirror"
			return o.c.Delete(ctx, mirror)
		}), 1)
		o.wantGone("mirror", &widget{})
	})
	t.Run("if a terminating owner cannot be checked", func(t *testing.T) {
		o := start(t)
		owner, child := o.widget("w"), &corev1.ConfigMap{ObjectMeta: o.meta("child")}
		finalizers("example.com/children")(owner)
		o.Create(owner, child)
		must(t, o.Client.Delete(t.Context(), owner))
		o.freeze("widgets", owner)
		o.FailRequest(trucetest.Match{Verbs: trucetest.Reads, Resource: "widgets", Times: trucetest.Forever}, http.StatusServiceUnavailable)
		reconciling(t, func(ctx context.Context) {
			o.read(ctx)
			must(t, o.c.Delete(ctx, child))
		})
	})
}

func TestTheCleanupOfAFormerOwnerSparesTheNewOwnersChildren(t *testing.T) {
	t.Parallel()
	for _, replaced := range []bool{true, false} {
		t.Run(fmt.Sprint("replaced: ", replaced), func(t *testing.T) {
			o := startOn(t, cluster.Env(t).AsRole(informerRole), nil)
			old := o.widget("w")
			finalizers("example.com/children")(old)
			o.Create(old)
			must(t, o.Client.Delete(t.Context(), old))
			o.freeze("widgets", old)
			children := []client.Object{&corev1.ConfigMap{ObjectMeta: o.meta("a")}, &corev1.ConfigMap{ObjectMeta: o.meta("b")}}
			o.Create(children...)
			meanwhile := sync.OnceFunc(func() {
				if o.remove(old); replaced {
					o.Create(o.widget("w"))
				}
			})
			o.settle(func(ctx context.Context) error {
				owner := o.read(ctx)
				if meanwhile(); owner.DeletionTimestamp == nil {
					return nil
				}
				if err := o.c.Delete(ctx, children[0]); err != nil {
					return err
				}
				return o.c.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(o.Namespace))
			})
			var left corev1.ConfigMapList
			must(t, o.Client.List(t.Context(), &left, client.InNamespace(o.Namespace)))
			equal(t, "the children", len(left.Items), map[bool]int{true: 2}[replaced])
			// The role has no get, so the one check is a get that is forbidden, and a list.
			o.wantRequests(trucetest.Match{Verbs: trucetest.Reads, Resource: "widgets"}, 2)
		})
	}
}
