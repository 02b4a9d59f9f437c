package main

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

var cluster = &trucetest.Cluster{}

func TestMain(m *testing.M) {
	defer cluster.Stop()
	m.Run()
}

func newStockController(config *rest.Config, namespace string) (*controller, error) {
	return build(config, namespace, cache.SharedIndexInformer.GetIndexer)
}

// started returns a controller whose listers have a pool of two tokens.
func started(t *testing.T, env *trucetest.Env, construct func(*rest.Config, string) (*controller, error)) *controller {
	env.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "p", Labels: map[string]string{poolLabel: "p"}}, Data: map[string]string{"tokens": "2"}})
	c, err := construct(env.Config, env.Namespace)
	if err != nil {
		t.Fatal(err)
	}
	c.start(t.Context())
	return c
}

func tokens(t *testing.T, env *trucetest.Env) int {
	var list corev1.SecretList
	if err := env.Client.List(t.Context(), &list, client.InNamespace(env.Namespace)); err != nil {
		t.Fatal(err)
	}
	return len(list.Items)
}

func TestThreeSyncsBeforeTheWatchCatchesUp(t *testing.T) {
	for name, tt := range map[string]struct {
		construct         func(*rest.Config, string) (*controller, error)
		tokens, conflicts int
	}{"stock": {newStockController, 6, 2}, "Truce": {newController, 2, 0}} {
		t.Run(name, func(t *testing.T) {
			env := cluster.Env(t)
			c, conflicts := started(t, env, tt.construct), 0
			env.Events("").Hold()
			for range 3 {
				if err := c.sync(t.Context(), cache.NewObjectName(env.Namespace, "p")); apierrors.IsConflict(err) {
					conflicts++
				} else if err != nil {
					t.Fatal(err)
				}
			}
			if got := tokens(t, env); got != tt.tokens || conflicts != tt.conflicts {
				t.Errorf("%d tokens and %d conflicts, want %d and %d", got, conflicts, tt.tokens, tt.conflicts)
			}
		})
	}
}

func TestThePoolFollowsAnEdit(t *testing.T) {
	env := cluster.Env(t)
	c := started(t, env, newController)
	env.Events("secrets").Lag(100 * time.Millisecond)
	go c.work(t.Context())
	pool := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: "p"}}
	if err := trucetest.Edit(env, pool, func(pool *corev1.ConfigMap) { pool.Data["tokens"] = "5" }); err != nil {
		t.Fatal(err)
	}
	env.Converges(func() error {
		if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(pool), pool); err != nil {
			return err
		}
		if got := tokens(t, env); got != 5 || pool.Annotations[issuedAnnotation] != "5" {
			return fmt.Errorf("%d tokens, and the annotations %v", got, pool.Annotations)
		}
		return nil
	})
}
