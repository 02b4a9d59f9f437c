package ansible

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

const maxPatches = 50_000

// A patchMemory knows the version that each patch left. The k8s module patches
// every object in every run, and the same patch on that version does nothing.
// A patch of which the server dropped a part is not remembered: once a CRD or a webhook
// has changed, that part may be stored, though the object's version is still the same.
type patchMemory struct {
	versions *lru.Cache // a patch's digest to a resourceVersion
}

func newPatchMemory() *patchMemory { return &patchMemory{versions: lru.New(maxPatches)} }

// repeatable reports whether req is a patch that may be skipped a second time. A
// JSON patch can append, and a lock is a question for the server. So is a status
// that the patch stores: a rival's change of that need not run the owner again.
func repeatable(req *proxy.Request, k *kind) bool {
	if req.Verb != wire.Patch || req.Subresource != "" || req.DryRun ||
		!slices.Contains([]types.PatchType{types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType}, req.PatchType()) {
		return false
	}
	patch := wire.ParseBody(req.HTTP.Header.Get("Content-Type"), req.Body)
	content, err := patch.Content()
	_, namesStatus := content["status"]
	return err == nil && patch.Lock() == "" && (k.hasStatus || !namesStatus)
}

func digest(req *proxy.Request) [sha256.Size]byte {
	return sha256.Sum256(append(fmt.Appendf(nil, "%q %q %q ", req.HTTP.URL.RequestURI(), req.PatchType(), wire.FieldManager(req.HTTP)), req.Body...))
}

func (m *patchMemory) remember(req *proxy.Request, answer wire.Body) {
	patch, patchErr := req.Sent().Content()
	stored, storedErr := answer.Content()
	if patchErr == nil && req.Resource.GroupResource() == secretsResource {
		patchErr = object.FoldStringData(patch)
	}
	if patchErr == nil && storedErr == nil && answer.Version != "" && hasAll(stored, patch) {
		m.versions.Add(digest(req), answer.Version)
	}
}

// hasAll reports whether stored has every value of patch. It may have more, such as defaults.
func hasAll(stored, patch any) bool {
	switch patch := patch.(type) {
	case map[string]any:
		fields, isMap := stored.(map[string]any)
		for key, value := range patch {
			if !hasAll(fields[key], value) {
				return false
			}
		}
		return isMap
	case []any:
		items, isList := stored.([]any)
		for _, wanted := range patch {
			at := slices.IndexFunc(items, func(item any) bool { return hasAll(item, wanted) })
			if at < 0 {
				return false
			}
			items = items[at+1:]
		}
		return isList
	}
	return stored == patch
}

// left reports whether version is the one that the same patch was last answered with.
func (m *patchMemory) left(req *proxy.Request, version string) bool {
	known, _ := m.versions.Get(digest(req))
	return known == version
}
