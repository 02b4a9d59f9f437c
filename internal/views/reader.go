package views

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
)

// Wait is a list option: wait this long at most for the informers themselves to
// show this process's writes, then list what they hold and nothing else.
type Wait time.Duration

// ApplyToList implements [client.ListOption].
func (Wait) ApplyToList(*client.ListOptions) {}

func isWait(opt client.ListOption) bool {
	_, ok := opt.(Wait)
	return ok
}

// Reader returns inner, a cache made with [Registry.CacheOptions], with each
// read preceded by a LIST of whatever is invalidated in its scope.
func (r *Registry) Reader(inner client.Reader, scheme *runtime.Scheme, mapper meta.RESTMapper) client.Reader {
	if whole, ok := inner.(cache.Cache); ok {
		return r.refreshing(whole, scheme, mapper) // A custom NewClient may expect a whole cache.
	}
	return &reader{registry: r, inner: inner, scheme: scheme, mapper: mapper}
}

// NewCache is cache.New with views for informers. options must have a scheme and a mapper.
func (r *Registry) NewCache(config *rest.Config, options cache.Options) (cache.Cache, error) {
	inner, err := cache.New(r.CacheOptions(config, options))
	if err != nil {
		return nil, err
	}
	return r.refreshing(inner, options.Scheme, options.Mapper), nil
}

func (r *Registry) refreshing(inner cache.Cache, scheme *runtime.Scheme, mapper meta.RESTMapper) cache.Cache {
	if already, ok := inner.(*refreshingCache); ok && already.registry == r {
		return already
	}
	return &refreshingCache{&reader{registry: r, inner: inner, scheme: scheme, mapper: mapper}, inner}
}

type refreshingCache struct {
	*reader
	cache.Informers
}

// NeedLeaderElection lets a manager run the cache on a standby, as it does controller-runtime's own.
func (*refreshingCache) NeedLeaderElection() bool { return false }

type reader struct {
	registry *Registry
	inner    client.Reader
	scheme   *runtime.Scheme
	mapper   meta.RESTMapper
	warned   sync.Map // of Form
}

func (r *reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	form, err := r.registry.FormOf(obj, r.scheme)
	if err != nil {
		return err
	}
	views := r.registry.viewsOf(form, key.Namespace)
	if key.Name != "" && slices.ContainsFunc(views, (*View).busy) {
		defer pin(views, key)()
		if err := r.refresh(ctx, views, key, false); err != nil {
			return err
		}
	}
	err = r.inner.Get(ctx, key, obj, opts...)
	if err == nil || apierrors.IsNotFound(err) {
		r.served(ctx, form)
	}
	return err
}

func (r *reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	form, err := r.registry.FormOf(list, r.scheme)
	if err != nil {
		return err
	}
	options := (&client.ListOptions{}).ApplyOptions(opts)
	scope, wait := overlay.Key{Namespace: options.Namespace}, slices.IndexFunc(opts, isWait)
	views := r.registry.viewsOf(form, scope.Namespace)
	defer pin(views, scope)()
	switch err = r.refresh(ctx, views, scope, wait >= 0); {
	case err != nil:
	case wait >= 0 && len(views) > 0:
		limit, _ := opts[wait].(Wait)
		err = r.listPrefix(ctx, views, list, options, time.Duration(limit))
	default:
		err = r.inner.List(ctx, list, opts...)
	}
	if err == nil {
		r.served(ctx, form)
	}
	return err
}

func (v *View) busy() bool { return v.overlay.Busy() }

// pin keeps what the views hold of scope from being trimmed during a read.
func pin(views []*View, scope overlay.Key) (unpin func()) {
	var unpins []func()
	for _, v := range views {
		if v.busy() {
			unpins = append(unpins, v.overlay.Pin(scope))
		}
	}
	return func() {
		for _, unpin := range unpins {
			unpin()
		}
	}
}

// refresh fails only in a reconcile, which is run again, or if the caller has demanded a fresh read.
func (r *reader) refresh(ctx context.Context, views []*View, scope overlay.Key, demanded bool) error {
	for _, v := range views {
		if !v.overlay.HasInvalidations() {
			continue
		}
		scope := scope
		// The cache ignores a namespace that is given for a cluster-scoped kind.
		if mapping, err := r.mapper.RESTMapping(v.form.Kind.GroupKind(), v.form.Kind.Version); err == nil && mapping.Scope.Name() == meta.RESTScopeNameRoot {
			scope.Namespace = ""
		}
		if !demanded && !r.registry.observer.InReconcile(ctx) {
			v.tryRefresh(ctx, scope, wait.Backoff{Steps: 1})
		} else if err := v.refresh(ctx, scope); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) listPrefix(ctx context.Context, views []*View, list client.ObjectList, options *client.ListOptions, limit time.Duration) error {
	var checks []func() bool
	for _, v := range views {
		checks = append(checks, v.overlay.Behind(options.Namespace))
	}
	behind := func() bool { return slices.ContainsFunc(checks, func(check func() bool) bool { return check() }) }
	storeOnly := fields.OneTermEqualSelector(overlay.StoreOnlyField, options.Namespace)
	if options.FieldSelector != nil {
		storeOnly = fields.AndSelectors(storeOnly, options.FieldSelector)
	}
	options.FieldSelector = storeOnly

	// A store does not announce its progress.
	poll, deadline := time.NewTicker(2*time.Millisecond), time.NewTimer(limit)
	defer poll.Stop()
	defer deadline.Stop()
	for {
		// An object that was created and deleted can enter the store during the List, so this checks again afterwards.
		if !behind() {
			if err := r.inner.List(ctx, list, options); err != nil || !behind() {
				return err
			}
		}
		select {
		case <-poll.C:
		case <-deadline.C:
			return apierrors.NewTimeoutError(fmt.Sprintf("the cache of %s did not catch up with this process's writes within %s", views[0].resource.GroupResource(), limit), 0)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// served notes that the cache has answered a read, and warns, once, if it did so without a view.
func (r *reader) served(ctx context.Context, form Form) {
	if len(r.registry.viewsOf(form, "")) > 0 {
		r.registry.observer.Served(ctx, Source{Registry: r.registry, Form: form})
		return
	}
	r.registry.observer.Served(ctx, Source{})
	if _, warned := r.warned.LoadOrStore(form, nil); !warned {
		log.FromContext(ctx).Info("Reads of this kind may not show this process's writes: "+
			"the cache was not built from the options that NewCache was given (NewInformer, HTTPClient and Scheme)", "kind", form.Kind.GroupKind().String())
	}
}
