package ansible

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/wire"
)

func mediaType(req *proxy.Request) types.PatchType {
	name, _, _ := mime.ParseMediaType(req.HTTP.Header.Get("Content-Type"))
	return types.PatchType(name)
}

func mayCreate(req *proxy.Request) bool {
	return req.Subresource == "" && (req.Verb == wire.Create || req.Verb == wire.Patch && mediaType(req) == types.ApplyYAMLPatchType)
}

func unavailable(err error) error {
	return apierrors.NewServiceUnavailable("truce: cannot tell who is to own the object: " + err.Error())
}

func (a *access) createOwned(req *proxy.Request, send proxy.Handler) (*http.Response, error) {
	obj, err := sentObject(req)
	if err != nil {
		return nil, err
	}
	a.mark(obj, req.Namespace)
	req.HTTP.Header.Set("Content-Type", runtime.ContentTypeJSON)
	return sendObject(req, obj, send)
}

// applyOwned marks an object that the apply creates. One that exists is never
// adopted, as it would then be deleted with the resource; but it keeps its
// marks, which an apply without them would remove.
func (a *access) applyOwned(req *proxy.Request, s subject, send proxy.Handler) (*http.Response, error) {
	given, err := sentObject(req)
	if err != nil {
		return nil, err
	}
	existing := a.cachedObject(req, s)
	if existing == nil {
		existing = operator.NewObject(s.GroupVersionKind)
		err = a.c.Manager.GetAPIReader().Get(req.HTTP.Context(), client.ObjectKey{Namespace: req.Namespace, Name: req.Name}, existing)
	}
	obj := given.DeepCopy()
	switch {
	case apierrors.IsNotFound(err):
		a.mark(obj, req.Namespace)
	case apierrors.IsForbidden(err):
		return send(req) // A mark could not be kept through the next apply.
	case err != nil:
		return nil, unavailable(err)
	default:
		a.keepMarks(obj, existing)
	}
	resp, err := sendObject(req, obj, send)
	if err != nil || resp.StatusCode/100 != 2 || req.DryRun {
		return resp, err
	}

	// No apply can be made to only create, so the answer has to confirm the guess.
	created, uid := resp.StatusCode == http.StatusCreated, answered(resp).Metadata().UID
	if created && existing.GetUID() == "" || !created && (uid == "" || uid == existing.GetUID()) {
		return resp, nil
	}
	if created {
		a.mark(given, req.Namespace)
	}
	given.SetUID(uid)
	given.SetResourceVersion("")
	_ = resp.Body.Close() // It has been read.
	if resp, err = sendObject(req, given, send); err == nil && created && resp.StatusCode == http.StatusOK {
		resp.StatusCode = http.StatusCreated
	}
	return resp, err
}

// mark makes the run's resource an owner of obj.
func (a *access) mark(obj *unstructured.Unstructured, namespace string) {
	if !a.c.CanReference(a.cr, namespace) {
		// Field by field: SetAnnotations would drop all of them for one that is no string.
		marks := &unstructured.Unstructured{}
		a.c.AnnotateOwner(a.cr, marks)
		for name, value := range marks.GetAnnotations() {
			setAnnotation(obj, name, value)
		}
		return
	}
	addReference(obj, map[string]any{"apiVersion": a.cr.GetAPIVersion(), "kind": a.cr.GetKind(), "name": a.cr.GetName(), "uid": string(a.cr.GetUID())})
}

// keepMarks copies the marks that any resource of this watch has left on existing.
func (a *access) keepMarks(obj, existing *unstructured.Unstructured) {
	for _, ref := range existing.GetOwnerReferences() {
		if ref.APIVersion == a.cr.GetAPIVersion() && ref.Kind == a.cr.GetKind() && ref.Controller == nil && ref.BlockOwnerDeletion == nil {
			addReference(obj, map[string]any{"apiVersion": ref.APIVersion, "kind": ref.Kind, "name": ref.Name, "uid": string(ref.UID)})
		}
	}
	if marks := existing.GetAnnotations(); marks[operator.OwnerTypeAnnotation] == a.c.Kind.GroupKind().String() {
		setAnnotation(obj, operator.OwnerTypeAnnotation, marks[operator.OwnerTypeAnnotation])
		setAnnotation(obj, operator.OwnerAnnotation, marks[operator.OwnerAnnotation])
	}
}

// These two leave metadata of the wrong shape as it is, for the server to reject.

func addReference(obj *unstructured.Unstructured, ref map[string]any) {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	refs, ok := metadata["ownerReferences"].([]any)
	if metadata == nil || !ok && metadata["ownerReferences"] != nil {
		return
	}
	if !slices.ContainsFunc(refs, func(item any) bool { given, _ := item.(map[string]any); return given["uid"] == ref["uid"] }) {
		metadata["ownerReferences"] = append(refs, ref)
	}
}

func setAnnotation(obj *unstructured.Unstructured, name, value string) {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	if metadata != nil && metadata["annotations"] == nil {
		metadata["annotations"] = map[string]any{}
	}
	if annotations, ok := metadata["annotations"].(map[string]any); ok {
		annotations[name] = value
	}
}

func sentObject(req *proxy.Request) (*unstructured.Unstructured, error) {
	content, err := wire.ParseBody(req.HTTP.Header.Get("Content-Type"), req.Body).Content()
	if err != nil || content == nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("truce: cannot add an owner: the body is not a %s object in JSON, YAML or protobuf", req.Resource.Resource))
	}
	return &unstructured.Unstructured{Object: content}, nil
}

func sendObject(req *proxy.Request, obj *unstructured.Unstructured, send proxy.Handler) (_ *http.Response, err error) {
	if req.Body, err = json.Marshal(obj.Object); err != nil {
		return nil, apierrors.NewBadRequest("truce: cannot add an owner: " + err.Error())
	}
	return send(req)
}

// answered returns a response's body, which stays readable. It is zero if too long.
func answered(resp *http.Response) wire.Body {
	data, _ := proxy.ReadBody(resp) // Whoever reads on meets the same error.
	return wire.ParseBody(resp.Header.Get("Content-Type"), data)
}
