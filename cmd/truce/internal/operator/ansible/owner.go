package ansible

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/wire"
)

// givesOwner reports whether what req creates is to belong to the run's resource.
// ansible-operator marks only what is posted, so roles expect what they apply to outlive the resource.
func (a *access) givesOwner(req *proxy.Request) bool {
	return a.options.injectOwner && req.Subresource == "" &&
		(req.Verb == wire.Create || a.ownApplied && req.PatchType() == types.ApplyYAMLPatchType)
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

// dataKinds take data with them when they are deleted, so not even ownAppliedObjects covers them.
var dataKinds = []schema.GroupKind{
	{Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolume"}, {Kind: "Namespace"},
	{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"},
	{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot"}, {Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshotContent"},
}

const (
	// noObjectsVersion makes an apply create only: the server ignores the version of
	// an object that it creates, and no stored object has this one.
	noObjectsVersion = "1"
	applyAttempts    = 3
)

// applyOwned marks an object that the apply creates. One that exists is never
// adopted, as it would then be deleted with the resource; but it keeps its
// marks, which an apply without them would remove, and if it is this watch's it
// is shared. A precondition makes sure that the object is as it was found.
func (a *access) applyOwned(req *proxy.Request, s subject, send proxy.Handler) (*http.Response, error) {
	if slices.Contains(dataKinds, s.GroupKind()) {
		return send(req)
	}
	given, err := sentObject(req)
	if err != nil {
		return nil, err
	}
	existing := a.cachedObject(req, s)
	if existing == nil {
		existing, err = a.liveObject(req, s)
	}
	for attempt := 1; ; attempt++ {
		switch {
		case apierrors.IsForbidden(err):
			return sendObject(req, given, send) // A mark could not be kept through the next apply.
		case err != nil:
			return nil, unavailable(err)
		}
		resp, sendErr := sendObject(req, a.withMarks(given, existing, req.Namespace), send)
		if sendErr != nil || attempt == applyAttempts || resp.StatusCode != http.StatusConflict && resp.StatusCode != http.StatusUnprocessableEntity {
			return resp, sendErr
		}
		assumed := existing.GetUID()
		if existing, err = a.liveObject(req, s); err != nil || existing.GetUID() == assumed {
			return resp, nil //nolint:nilerr // The server's refusal is the answer.
		}
		_ = resp.Body.Close() // The next answer replaces it.
	}
}

// liveObject returns an object without a UID if there is none.
func (a *access) liveObject(req *proxy.Request, s subject) (*unstructured.Unstructured, error) {
	obj := operator.NewObject(s.GroupVersionKind)
	err := a.c.Manager.GetAPIReader().Get(req.HTTP.Context(), client.ObjectKey{Namespace: req.Namespace, Name: req.Name}, obj)
	return obj, client.IgnoreNotFound(err)
}

// withMarks returns what to apply in place of given, if existing is what the server has.
func (a *access) withMarks(given, existing *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	obj := given.DeepCopy()
	switch {
	case existing.GetUID() != "":
		a.keepMarks(obj, existing, namespace)
		obj.SetUID(cmp.Or(given.GetUID(), existing.GetUID()))
	case given.GetUID() == "":
		a.mark(obj, namespace)
		obj.SetResourceVersion(noObjectsVersion)
	}
	return obj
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

// keepMarks copies the marks that any resource of this watch has left on existing. Beside their
// references it puts the run's own, so that the object lasts as long as any resource that applies it.
func (a *access) keepMarks(obj, existing *unstructured.Unstructured, namespace string) {
	shared := false
	for _, ref := range existing.GetOwnerReferences() {
		if ref.APIVersion == a.cr.GetAPIVersion() && ref.Kind == a.cr.GetKind() && ref.Controller == nil && ref.BlockOwnerDeletion == nil {
			addReference(obj, map[string]any{"apiVersion": ref.APIVersion, "kind": ref.Kind, "name": ref.Name, "uid": string(ref.UID)})
			shared = true
		}
	}
	if shared && a.c.CanReference(a.cr, namespace) {
		a.mark(obj, namespace)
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
