package truce_test

import (
	"context"
	"fmt"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

func TestMutateLeavesWhatItsFunctionDidNotTouch(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"patch", "update"} {
		t.Run("for a role that may "+verb, func(t *testing.T) {
			o := startOn(t, cluster.Env(t).AsRole(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", verb}}), nil)
			w := o.widget("w")
			o.Create(w)
			must(t, o.Client.Patch(t.Context(), w, mergePatch(`{"spec":{"extra":"a","size":0}}`)))
			must(t, o.Client.Status().Patch(t.Context(), w, mergePatch(`{"status":{"extra":"b","conditions":[
				{"type":"Old","status":"True"},{"type":"Theirs","status":"True","severity":"low","lastTransitionTime":"2020-01-01T01:00:00+01:00"}]}}`)))
			o.freeze("widgets", w)
			must(t, truce.AddFinalizer(t.Context(), o.c, w, "example.com/a"))
			must(t, o.Client.Status().Patch(t.Context(), o.widget("w"), mergePatch(`{"status":{"phase":"a"}}`)))
			must(t, truce.RemoveCondition(t.Context(), o.c, w, "Old"))

			stored := untypedWidget()
			must(t, o.Client.Get(t.Context(), o.key("w"), stored))
			equal(t, "the widget", fmt.Sprint(stored.GetFinalizers(), stored.GetGeneration(), stored.Object["spec"], stored.Object["status"]),
				"[example.com/a] 2 map[color:red extra:a size:0] map[conditions:[map[lastTransitionTime:2020-01-01T01:00:00+01:00 severity:low status:True type:Theirs]] extra:b phase:a]")
			equal(t, "the caller's version", w.ResourceVersion, stored.GetResourceVersion())
		})
	}
}

// aliasing reads the widget whose name is the color of the one that is asked for.
type aliasing struct{ client.Client }

func (c aliasing) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if key.Name == "alias" {
		alias := &widget{}
		if err := c.Client.Get(ctx, key, alias); err != nil {
			return err
		}
		key.Name = alias.Spec.Color
	}
	return c.Client.Get(ctx, key, obj, opts...)
}

func TestMutateAndConfirmTakeTheObjectThatAWrapperReads(t *testing.T) {
	t.Parallel()
	for name, wrapped := range map[string]func(t *testing.T) (*operator, client.Client){
		"above Truce's client": func(t *testing.T) (*operator, client.Client) {
			o := start(t)
			return o, aliasing{o.c}
		},
		"below it": func(t *testing.T) (*operator, client.Client) {
			o := startWith(t, func(options *manager.Options) {
				options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
					c, err := client.New(config, options)
					return aliasing{c}, err
				}
			})
			return o, o.c
		},
	} {
		t.Run(name, func(t *testing.T) {
			o, c := wrapped(t)
			o.Create(o.widget("alias"), o.widget("red"))
			w := o.widget("alias")
			must(t, truce.Mutate(t.Context(), c, w, always(increment)))
			equal(t, "the counts", []int64{o.stored("alias").Status.Count, o.stored("red").Status.Count}, []int64{0, 1})
			w.Name = "alias"
			must(t, truce.Confirm(t.Context(), c, w))
			o.wantRequests(trucetest.Match{Verbs: trucetest.Watch}, 0)
		})
	}
}

// hiding does not find a typed widget that is red.
type hiding struct{ client.Client }

func (c hiding) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, opts...)
	if w, ok := obj.(*widget); ok && w.Spec.Color == "red" {
		return apierrors.NewNotFound(schema.GroupResource{Resource: "widgets"}, key.Name)
	}
	return err
}

func TestMutateLeavesAloneWhatAWrapperDoesNotFind(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.Create(o.widget("alias"))
	for name, c := range map[string]client.Client{"hidden": hiding{o.c}, "missing": aliasing{o.c}, "missing, on a stock client": aliasing{o.Client}} {
		equal(t, "not found, if "+name, apierrors.IsNotFound(truce.Mutate(t.Context(), c, o.widget("alias"), always(increment))), true)
	}
	equal(t, "the count", o.stored("alias").Status.Count, 0)
}
