package transport

import (
	"context"
	"net/http"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// explainFailedTest treats a JSON patch that locks by its first operations, of type
// test, as the conflict that it is. The server answers it with a 422 that names no cause.
func (w *write) explainFailedTest(ctx context.Context) {
	status, isStatus := w.answer.Status()
	if !isStatus || w.req.PatchType() != types.JSONPatchType || !wire.IsUnappliedPatch(&apierrors.StatusError{ErrStatus: status}) {
		return
	}
	tests, _ := jsonpatch.DecodePatch(w.req.Body) // What does not decode has no tests.
	if end := slices.IndexFunc(tests, func(op jsonpatch.Operation) bool { return op.Kind() != "test" }); end >= 0 {
		tests = tests[:end]
	}
	if len(tests) == 0 {
		return
	}
	refusal := &merge.Refusal{Rule: merge.Precondition}
	if newest, err := w.Newest(ctx); err == nil {
		data, _ := json.Marshal(newest) // It was decoded from JSON.
		if _, err := tests.Apply(data); err == nil {
			return // Another operation failed.
		}
		if w.conflict.Base != "" {
			if versions, rule := w.Versions(ctx, resolve.Search{Server: true}); rule == "" {
				refusal = merge.Refuse(merge.Precondition, nil, merge.Write{Base: versions.Base}.Rival(newest, newest))
			}
			if w.OwnWrites(ctx, true).Forbids == merge.OwnWrite {
				refusal.Rule = merge.OwnWrite
			}
		}
	}
	w.refuse(refusal)
	w.conflict.Code, w.conflict.Detail = http.StatusUnprocessableEntity, "a test in the JSON patch failed: "+w.conflict.Detail
	status.Message += ": " + w.conflict.Detail
	wire.SetStatus(w.resp, status, w.answer.Protobuf)
}
