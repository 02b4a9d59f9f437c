package diagnose

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/dynamic"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
)

// maxSteps is how far back the history of one object is read.
const maxSteps = 100

// Cluster is where the objects that logs name are looked up.
type Cluster struct {
	Client dynamic.Interface
	Mapper meta.RESTMapper
	// Namespace, if set, is that of every object whose record names none.
	// Otherwise such an object is searched for, and Fallback is tried if
	// that is forbidden or finds nothing.
	Namespace, Fallback string
	// MaxObjects is how many are looked up, those with most conflicts first.
	MaxObjects int
}

// past is an object's history.
type past struct {
	history.Log
	object logscan.Object
	kind   string
}

// inquiry looks objects up until it has had enough, or the cluster proves out of reach.
type inquiry struct {
	cluster     *Cluster
	warn        func(format string, args ...any)
	lookups     int
	unreachable bool
}

// lookUp returns nil if there is no history to be had.
func (q *inquiry) lookUp(ctx context.Context, o logscan.Object) *past {
	if q.cluster == nil || q.unreachable || o.Resource == "" || o.Name == "" {
		return nil
	}
	if q.lookups++; q.lookups > q.cluster.MaxObjects {
		q.warn("only the %d objects with most conflicts were looked up", q.cluster.MaxObjects)
		return nil
	}
	p, err := q.cluster.read(ctx, o)
	if _, down := errors.AsType[*url.Error](err); down || apierrors.IsUnauthorized(err) {
		q.unreachable = true
		q.warn("going by the logs alone, as the cluster cannot be read: %v", err)
	} else if err != nil {
		q.warn("no history for %s %q: %v", o.Resource, o.Name, err)
	}
	return p
}

func (c *Cluster) read(ctx context.Context, o logscan.Object) (*past, error) {
	mapping, err := history.Resolve(c.Mapper, o.Resource)
	if err != nil {
		return nil, err
	}
	source := history.Source{Client: c.Client, Resource: mapping.Resource, Name: o.Name}
	namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace
	if namespaced {
		if source.Namespace, err = c.namespaceOf(ctx, source, o.Namespace); err != nil {
			return nil, err
		}
	}
	log, err := source.Walk(ctx, maxSteps)
	if err != nil {
		return nil, err
	}
	if log.Current == nil && len(log.Steps) == 0 {
		where := "the cluster"
		if namespaced {
			where = "namespace " + source.Namespace
		}
		return nil, fmt.Errorf("%s has no such object, nor a recent trace of one", where)
	}
	// Some messages name a Kind, and some records a namespace that does not apply.
	o.Resource, o.Namespace = mapping.Resource.GroupResource().String(), source.Namespace
	return &past{log, o, mapping.GroupVersionKind.Kind}, nil
}

func (c *Cluster) namespaceOf(ctx context.Context, source history.Source, logged string) (string, error) {
	switch {
	case logged != "":
		return logged, nil
	case c.Namespace != "":
		return c.Namespace, nil
	}
	namespaces, err := source.Namespaces(ctx)
	switch {
	case err != nil && !apierrors.IsForbidden(err):
		return "", err
	case len(namespaces) > 1:
		return "", fmt.Errorf("the log names no namespace, and there is one in each of %s: choose with -n", Few(namespaces))
	case len(namespaces) == 1:
		return namespaces[0], nil
	}
	return c.Fallback, nil
}
