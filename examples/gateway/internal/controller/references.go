package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// Indexes of the cache.
const (
	// byClass has the Gateways of a class.
	byClass = "class"
	// byContour has the Gateways, and our classes, that name a Contour themselves.
	byContour = "contour"
	// byGateway has what was made for a Gateway.
	byGateway = "gateway"
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	errs := []error{
		indexer.IndexField(ctx, &gatewayv1.Gateway{}, byClass, func(obj client.Object) []string {
			return []string{string(obj.(*gatewayv1.Gateway).Spec.GatewayClassName)}
		}),
		indexer.IndexField(ctx, &gatewayv1.Gateway{}, byContour, func(obj client.Object) []string {
			return indexValues(gatewayParameters(obj.(*gatewayv1.Gateway)))
		}),
		indexer.IndexField(ctx, &gatewayv1.GatewayClass{}, byContour, func(obj client.Object) []string {
			if class := obj.(*gatewayv1.GatewayClass); class.Spec.ControllerName == ControllerName {
				return indexValues(classParameters(class))
			}
			return nil
		}),
	}
	for _, kind := range childKinds() {
		errs = append(errs, indexer.IndexField(ctx, kind.object, byGateway, func(obj client.Object) []string {
			return []string{obj.GetAnnotations()[gatewayAnnotation]}
		}))
	}
	return errors.Join(errs...)
}

func indexValues(key *client.ObjectKey, _ error) []string {
	if key == nil {
		return nil
	}
	return []string{key.String()}
}

// A rejectionError is a fault in the user's objects. It goes into the condition
// Accepted and is not retried: an edit will bring an event.
type rejectionError struct {
	reason  gatewayv1.GatewayConditionReason
	message string
}

func (e *rejectionError) Error() string { return e.message }

func reject(reason gatewayv1.GatewayConditionReason, format string, args ...any) error {
	return &rejectionError{reason, fmt.Sprintf(format, args...)}
}

// classParameters returns the Contour that class names, or nil.
func classParameters(class *gatewayv1.GatewayClass) (*client.ObjectKey, error) {
	ref := class.Spec.ParametersRef
	if ref == nil {
		return nil, nil
	}
	if err := checkKind(ref.Group, ref.Kind); err != nil {
		return nil, err
	}
	if ref.Namespace == nil {
		return nil, reject(gatewayv1.GatewayReasonInvalidParameters, "parametersRef needs the namespace of Contour %q", ref.Name)
	}
	return &client.ObjectKey{Namespace: string(*ref.Namespace), Name: ref.Name}, nil
}

// gatewayParameters returns the Contour that gateway names in place of its class's, or nil.
func gatewayParameters(gateway *gatewayv1.Gateway) (*client.ObjectKey, error) {
	if gateway.Spec.Infrastructure == nil || gateway.Spec.Infrastructure.ParametersRef == nil {
		return nil, nil
	}
	ref := gateway.Spec.Infrastructure.ParametersRef
	if err := checkKind(ref.Group, ref.Kind); err != nil {
		return nil, err
	}
	return &client.ObjectKey{Namespace: gateway.Namespace, Name: ref.Name}, nil
}

func checkKind(group gatewayv1.Group, kind gatewayv1.Kind) error {
	if string(group) == v1alpha1.GroupVersion.Group && kind == "Contour" {
		return nil
	}
	return reject(gatewayv1.GatewayReasonInvalidParameters, "parametersRef must name a Contour of group %s, not a %s of group %q", v1alpha1.GroupVersion.Group, kind, group)
}

// contourOfClass returns nil if class has no parameters.
func contourOfClass(ctx context.Context, c client.Reader, class *gatewayv1.GatewayClass) (*v1alpha1.Contour, error) {
	key, err := classParameters(class)
	if key == nil {
		return nil, err
	}
	return getContour(ctx, c, *key)
}

func getContour(ctx context.Context, c client.Reader, key client.ObjectKey) (*v1alpha1.Contour, error) {
	contour := &v1alpha1.Contour{}
	if err := c.Get(ctx, key, contour); apierrors.IsNotFound(err) {
		return nil, reject(gatewayv1.GatewayReasonInvalidParameters, "parametersRef names Contour %s, which does not exist", key)
	} else if err != nil {
		return nil, err
	}
	return contour, nil
}

func classesOfContour(ctx context.Context, c client.Reader, key client.ObjectKey) ([]gatewayv1.GatewayClass, error) {
	var classes gatewayv1.GatewayClassList
	err := c.List(ctx, &classes, client.MatchingFields{byContour: key.String()})
	return classes.Items, err
}

// listGateways leaves out those that are being deleted. If they counted as
// users, each of the last two would leave the release of their class to the other.
func listGateways(ctx context.Context, c client.Reader, index, value string) ([]gatewayv1.Gateway, error) {
	var gateways gatewayv1.GatewayList
	err := c.List(ctx, &gateways, client.MatchingFields{index: value})
	return slices.DeleteFunc(gateways.Items, func(g gatewayv1.Gateway) bool { return g.DeletionTimestamp != nil }), err
}

// gatewaysOfContour returns our Gateways that name a Contour, themselves or through their class.
func gatewaysOfContour(ctx context.Context, c client.Reader, key client.ObjectKey) ([]gatewayv1.Gateway, error) {
	direct, err := listGateways(ctx, c, byContour, key.String())
	if err != nil {
		return nil, err
	}
	var gateways []gatewayv1.Gateway
	for _, gateway := range direct {
		var class gatewayv1.GatewayClass
		if err := c.Get(ctx, client.ObjectKey{Name: string(gateway.Spec.GatewayClassName)}, &class); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		// Those of a class that names the Contour too are added below.
		if class.Spec.ControllerName == ControllerName && !slices.Contains(indexValues(classParameters(&class)), key.String()) {
			gateways = append(gateways, gateway)
		}
	}
	classes, err := classesOfContour(ctx, c, key)
	if err != nil {
		return nil, err
	}
	for _, class := range classes {
		members, err := listGateways(ctx, c, byClass, class.Name)
		if err != nil {
			return nil, err
		}
		gateways = append(gateways, members...)
	}
	return gateways, nil
}
