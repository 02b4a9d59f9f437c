package proof

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const finalizerPrefix = "example.com/"

// patch replaces the actor's own item of a shared list, with no lock.
func (a *actor) patch(ctx context.Context, v verb, name string) error {
	a.serial++
	o, w := a.begin(v, name), a.object(name)
	o.writer, o.serial = a.writer, a.serial
	if err := a.client.Get(ctx, client.ObjectKeyFromObject(w), w); err != nil {
		return client.IgnoreNotFound(err)
	}
	patch, sent := client.MergeFrom(w.DeepCopy()), &attempts{}
	ctx = context.WithValue(ctx, attemptsKey{}, sent)
	var err error
	if mine := finalizerPrefix + a.writer + "-"; v == patchFinalizer {
		w.Finalizers = slices.DeleteFunc(w.Finalizers, func(finalizer string) bool { return strings.HasPrefix(finalizer, mine) })
		w.Finalizers = append(w.Finalizers, fmt.Sprint(mine, a.serial))
		err = a.client.Patch(ctx, w, patch)
	} else {
		meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: a.writer, Status: metav1.ConditionTrue, Reason: "Patched", Message: strconv.Itoa(a.serial)})
		err = a.client.Status().Patch(ctx, w, patch)
	}
	o.gaveUp = sent.unlocked && sent.readFailed
	return a.end(o, w, err)
}

// attempts is what the requests of one patch met. The guarantee lets a patch go with no
// lock if the newest version or the base cannot be read.
type attempts struct {
	readFailed, unlocked bool
}

type attemptsKey struct{}

// attemptRecorder fills in the attempts of a request's context.
type attemptRecorder struct{ next http.RoundTripper }

func (r attemptRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	sent, ok := req.Context().Value(attemptsKey{}).(*attempts)
	switch {
	case !ok:
	case req.Method != http.MethodPatch:
		sent.readFailed = sent.readFailed || err != nil || resp.StatusCode != http.StatusOK
	case err == nil && resp.StatusCode == http.StatusConflict:
	default:
		body, _ := req.GetBody() // client-go's bodies are in memory.
		data, _ := io.ReadAll(body)
		sent.unlocked = !bytes.Contains(data, []byte(`"resourceVersion"`))
	}
	return resp, err
}
