package views

import (
	"cmp"
	"reflect"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/truce-k8s/truce/internal/echo"
)

// AddEventHandlerWithOptions is how a controller's source registers with an informer.
func (i *informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(withEchoFilter(h), options)
}

// withEchoFilter returns h, or a copy whose queue drops echoes if h has an echo filter among its predicates.
//
// A predicate could only hide an event from the handler as well, and no public API leads from a
// predicate to the handler after it. Without these private fields, nothing is dropped.
func withEchoFilter(h toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	t := reflect.TypeOf(h)
	if t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || !strings.HasPrefix(t.Elem().PkgPath(), "sigs.k8s.io/controller-runtime/") {
		return h
	}
	copied := reflect.New(t.Elem())
	copied.Elem().Set(reflect.ValueOf(h).Elem())
	var predicates *[]predicate.Predicate
	var inner *handler.EventHandler
	if cmp.Or(pointTo(&predicates, copied.Elem(), "predicates"), pointTo(&inner, copied.Elem(), "handler")) != nil {
		return h
	}
	for _, p := range *predicates {
		if filter := echo.FilterOf(p); filter != nil {
			*inner = filter.Handler(*inner)
			h, _ = reflect.TypeAssert[toolscache.ResourceEventHandler](copied)
		}
	}
	return h
}
