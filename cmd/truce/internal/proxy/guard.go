package proxy

import (
	"context"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// guard has package resolve guard the shared lists of a merge patch, against all that came after the
// version that the program was last given. It returns that version, which is zero if req is not guarded.
func (g *Grant) guard(req *Request) wire.Body {
	if !req.IsWhole() || !req.IsMergePatch() || req.Sent().Lock() != "" {
		return wire.Body{}
	}
	version := g.given.of(req.Key())
	base, known := g.proxy.versions.at(req.Resource, req.Key(), version)
	if known {
		req.Patch = &resolve.Patch{Data: req.Body, Kind: base.Kind, Type: req.PatchType(), Version: version, History: patchHistory{g.proxy.versions, req}}
		req.Policy.ObserveOnly = g.proxy.opts.Lists == ObserveLists
	}
	return base
}

// patchHistory is the [resolve.History] of a guarded patch. It tells of no write of the
// program's: their answers were given to it, so the patch's base is at or after them.
type patchHistory struct {
	known *versionStore
	req   *Request
}

func (h patchHistory) Later() (string, object.Map) {
	newest, _ := h.known.find(h.req.Key(), func(b wire.Body) bool { return overlay.Later(b.Version, h.req.Patch.Version) && b.Is(h.req.Resource) })
	content, _ := newest.Content() // It is nil if there is none.
	return newest.Version, content
}

func (patchHistory) At(context.Context, string) object.Map      { return nil }
func (patchHistory) Before(context.Context, string) object.Map  { return nil }
func (patchHistory) Writes() ([]resolve.EarlierWrite, []string) { return nil, nil }
