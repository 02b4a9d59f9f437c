package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	mergeAttempts = 5
	// inquiryLimit bounds the proxy's own reads about one conflict.
	inquiryLimit = 10 * time.Second
)

// An inquiry finds what lies behind one 409.
type inquiry struct {
	Conflict
	grant *Grant
	req   *Request
	live  *liveReader
	// hidden is what earlier merges kept from the write's author, or nil.
	hidden *unseen
}

func (g *Grant) inquire(req *Request, hidden *unseen) (*inquiry, error) {
	q := &inquiry{grant: g, req: req, hidden: hidden, Conflict: Conflict{
		Time: time.Now(), Key: req.keyOf(req.sent()), Verb: req.Verb, Subresource: req.Subresource,
		Manager: wire.FieldManager(req.HTTP), Base: req.lock(),
	}}
	var err error
	q.live, err = g.proxy.live(req, q.Key.Name)
	return q, err
}

func (q *inquiry) report() {
	if on := q.grant.proxy.opts.OnConflict; on != nil {
		on(q.Conflict)
	}
}

func (q *inquiry) refuse(refusal *merge.Refusal) {
	q.Outcome, q.Rule, q.Others, q.Detail = Refused, refusal.Rule, refusal.Managers, refusal.String()
}

// resolve merges a write that got a 409, or explains the 409.
func (g *Grant) resolve(req *Request, got answer, hidden *unseen) (answer, error) {
	status, isStatus := got.body.Status()
	q, err := g.inquire(req, hidden)
	if err != nil || !isStatus {
		return got, nil
	}
	ctx, cancel := context.WithTimeout(req.HTTP.Context(), inquiryLimit)
	defer cancel()
	defer q.report()

	switch {
	case apierrors.HasStatusCause(&apierrors.StatusError{ErrStatus: status}, metav1.CauseTypeFieldManagerConflict):
		q.explainOwnership(status)
		return got, nil // The server's own words name the writers and the fields.
	case status.Reason == metav1.StatusReasonAlreadyExists:
		q.explainExisting(ctx)
	default:
		merged, refusal, err := q.merge(ctx, status)
		if err != nil || merged.resp != nil {
			return merged, err
		}
		if refusal == nil {
			q.Outcome, q.Detail = OtherConflict, "the conflict is not about the object's version"
			return got, nil
		}
		q.refuse(refusal)
	}
	status.Message += ": " + q.Detail
	contentType, body := wire.EncodeStatus(status, got.body.Protobuf)
	setBody(got.resp, contentType, body)
	return got, nil
}

// merge returns the outcome of the merged write, or a refusal, or neither if the
// conflict is of another sort.
func (q *inquiry) merge(ctx context.Context, status metav1.Status) (answer, *merge.Refusal, error) {
	if q.Key.Name == "" {
		return answer{}, nil, nil
	}
	stored, asked, refusal := q.readTheirs(ctx)
	sentUID := q.req.sent().Metadata().UID
	switch {
	case refusal != nil:
		return answer{}, refusal, nil
	case sentUID != "" && sentUID != stored.GetUID():
		return answer{}, &merge.Refusal{Rule: merge.Recreated, Theirs: []object.Path{{"metadata", "uid"}}, Managers: managersOf(stored)}, nil
	case q.Base == "" || q.Base == q.Newest:
		return answer{}, nil, nil
	}
	if q.grant.proxy.opts.Trace {
		q.live.walk(ctx, q.Base, q.Newest)
	}
	in, rule := describe(ctx, q.live, q.req, q.Base, q.Newest)
	q.Winner = q.grant.proxy.versions.after(q.Key, q.Base)
	if rule != "" {
		return answer{}, &merge.Refusal{Rule: rule, Managers: lastManagersOf(stored)}, nil
	}
	q.Changes = in.shown(q.Key)
	if q.hidden != nil {
		in.Unseen = q.hidden.changes
	}

	for attempt := 1; ; attempt++ {
		result, refusal := q.judge(ctx, in, stored, asked)
		if refusal != nil {
			return answer{}, refusal, nil
		}
		again, err := rewrite(q.req, result.Object, stored)
		if err != nil {
			return answer{}, merge.Refuse(merge.HiddenField, nil, result.Unseen), nil //nolint:nilerr // The conflict is the error.
		}
		// The changes share memory with the base and with theirs.
		hidden := &unseen{changes: result.Unseen, winner: q.Winner, size: versionOverhead + 2*wire.FromContent(stored.Object).Size()}
		if q.hidden != nil {
			hidden.winner, hidden.size = q.hidden.winner, hidden.size+q.hidden.size
		}
		if rule := q.withhold(status, hidden, attempt); rule != "" {
			return answer{}, merge.Refuse(rule, nil, result.Unseen), nil
		}
		got, err := q.grant.attempt(again, hidden)
		if err != nil || got.resp.StatusCode != http.StatusConflict {
			q.merged(result, err == nil && got.succeeded())
			return got, nil, err
		}
		if stored, asked, refusal = q.readTheirs(ctx); refusal != nil {
			return answer{}, refusal, nil
		}
	}
}

func (q *inquiry) readTheirs(ctx context.Context) (*unstructured.Unstructured, time.Time, *merge.Refusal) {
	asked := time.Now()
	stored, err := q.live.newest(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return nil, asked, &merge.Refusal{Rule: merge.Deleted}
	case err != nil:
		return nil, asked, &merge.Refusal{Rule: merge.Unreadable}
	}
	q.Newest = stored.GetResourceVersion()
	return stored, asked, nil
}

func (q *inquiry) judge(ctx context.Context, in intent, stored *unstructured.Unstructured, asked time.Time) (merge.Result, *merge.Refusal) {
	theirs, err := in.view(stored.Object)
	if err != nil {
		return merge.Result{}, &merge.Refusal{Rule: merge.HiddenField, Managers: lastManagersOf(stored)}
	}
	rule := q.grant.own.between(ctx, q.Key, q.Base, q.Newest, asked)
	if rule != merge.OwnWrite && in.Ours == nil {
		rule = merge.Precondition
	}
	if rule != "" {
		return merge.Result{}, merge.Refuse(rule, nil, in.Rival(theirs, stored.Object))
	}
	return merge.Merge(in.Write, theirs, object.Fill(stored.Object, theirs))
}

// withhold returns the rule by which a write that the table lets pass is not sent.
func (q *inquiry) withhold(status metav1.Status, hidden *unseen, attempt int) merge.Rule {
	switch {
	case !strings.HasSuffix(status.Message, wire.Modified):
		// An admission webhook can answer 409 for reasons of its own.
		return merge.Strict
	case q.req.DryRun:
		// Its answer would carry a current version, with nothing stored to go by.
		return merge.Strict
	case !q.req.mergeable:
		return merge.ObserveOnly
	case attempt > mergeAttempts || !q.grant.locks.hasRoom(hidden):
		return merge.Contended
	}
	return ""
}

func (q *inquiry) merged(result merge.Result, stored bool) {
	passed := merge.Refuse("", nil, result.Unseen)
	q.Outcome, q.Others, q.Detail = Merged, passed.Managers, "merged"+passed.Sides()
	if !stored {
		q.Outcome, q.Detail = OtherConflict, "merged, but the merged write failed"+passed.Sides()
	}
}

// honourLock refuses a write that only an earlier merge would let through. For
// any other it returns what the author has not seen, or nil.
func (g *Grant) honourLock(req *Request) (*unseen, error) {
	key, hidden := req.key(), g.locks.of(req.key())
	if req.Verb == wire.DeleteCollection {
		// Its lock is a precondition on each object.
		key, hidden = g.locks.within(key, req.lock())
	}
	if hidden == nil {
		return nil, nil
	}
	switch req.lock() {
	case "":
		return hidden, nil
	case hidden.version:
	default:
		return nil, nil
	}
	q, err := g.inquire(req, hidden)
	if err != nil {
		return nil, err
	}
	q.Key = key
	refusal := merge.Refuse(merge.Precondition, nil, hidden.changes)
	if req.judgeable() {
		ctx, cancel := context.WithTimeout(req.HTTP.Context(), inquiryLimit)
		defer cancel()
		in, rule := describe(ctx, q.live, req, hidden.version, "")
		if refusal.Rule = rule; rule == "" {
			in.Unseen, q.Changes = hidden.changes, in.shown(q.Key)
			refusal = in.Check()
		}
	}
	if refusal == nil {
		return hidden, nil
	}
	fingerprint := fmt.Sprint(req.Verb, req.Subresource, req.DryRun, q.Manager, refusal.Rule, refusal.Ours)
	if req.Verb == wire.Patch && len(refusal.Ours) == 0 {
		fingerprint += fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", req.sent().PatchedPaths())))
	}
	if g.locks.excuses(q.Key, hidden, fingerprint, g.watches.showed(q.Key, hidden.version)) {
		return nil, nil
	}
	q.refuse(refusal)
	q.Detail += "; an earlier write was merged past that change, so read the object again"
	q.Newest, q.Winner = hidden.version, hidden.winner
	q.report()
	return nil, apierrors.NewConflict(q.Key.Resource, q.Key.Name, errors.New(wire.Modified+": "+q.Detail))
}
