package proxy

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// These conflicts are no matter for a merge, and have the names that truce explain gives them.
const (
	AlreadyExists  transport.Outcome = "already-exists"
	FieldOwnership transport.Outcome = "field-ownership"
)

const (
	// maxListed bounds the managers or fields in one line.
	maxListed = 5
	// readLimit bounds the read of an object that a create ran into.
	readLimit = 10 * time.Second
)

// A Conflict is told to [Options.OnConflict].
type Conflict struct {
	transport.Conflict
	// Winner is the first known version that the writer had not seen.
	Winner string
	// Changes are what the write meant to change, if known, with secrets hidden.
	Changes []merge.Change
}

// reportConflict tells of the conflict that req has met. resp is nil if req was not sent.
func (p *Proxy) reportConflict(req *Request, resp *http.Response, answer wire.Body) {
	c := Conflict{Conflict: *req.Conflict, Winner: p.versions.after(req.Conflict.Key, req.Conflict.Seen)}
	status, _ := answer.Status()
	err := &apierrors.StatusError{ErrStatus: status}
	if claims := ownership.Conflicts(err); len(claims) > 0 {
		p.explainOwnership(&c, claims) // The server's own words name the writers and the fields.
	} else if wire.IsTaken(err) {
		p.explainExisting(&c, req)
		status.Message += ": " + c.Detail
		wire.SetStatus(resp, status, answer.Protobuf)
	}
	if p.opts.OnConflict == nil {
		return
	}
	if write := c.Judged; write != nil {
		shown := p.redacted(c.Key, write.Base, write.Ours)
		c.Judged, c.Changes = nil, slices.DeleteFunc(merge.Details(merge.Diff(shown[0], shown[1])), func(c merge.Change) bool {
			return write.Part != merge.WholeObject && c.InStatus() != (write.Part == merge.StatusOnly)
		})
	}
	p.opts.OnConflict(c)
}

func (p *Proxy) explainOwnership(c *Conflict, claims []ownership.Conflict) {
	var fields []string
	for _, claim := range claims {
		if fields = append(fields, safe.Text(claim.Field)); !slices.Contains(c.Others, claim.Manager) {
			c.Others = append(c.Others, claim.Manager)
		}
	}
	c.Outcome, c.Detail = FieldOwnership, fmt.Sprintf("%s owns %s", quoted(c.Others), listed(fields))
	for _, step := range p.History(c.Key) {
		if c.Newest = step.Version; slices.Contains(c.Others, step.Writer) {
			c.Winner = step.Version
		}
	}
}

// explainExisting says who wrote the object that a create ran into.
func (p *Proxy) explainExisting(c *Conflict, req *Request) {
	c.Outcome, c.Detail = AlreadyExists, "the existing object could not be read"
	if c.Key.Name == "" {
		c.Detail = "the generated name was taken"
		return
	}
	reader, err := p.upstream.reader(req)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(req.HTTP.Context(), readLimit)
	defer cancel()
	stored, err := reader.Newest(ctx, live.Query{Resource: req.Resource, Key: types.NamespacedName{Namespace: c.Key.Namespace, Name: c.Key.Name}})
	content, decodeErr := stored.Content()
	if err != nil || decodeErr != nil {
		return
	}
	p.versions.keep(req.Resource, stored)
	c.Kind, c.Newest, c.Others = stored.Kind, stored.Version, managersOf(&unstructured.Unstructured{Object: content})
	c.Detail = "it was written by " + quoted(c.Others)
	known := p.versions.of(c.Key)
	if len(known) > 0 {
		c.Winner = known[0].Version
	}
	if slices.ContainsFunc(known, func(v seenVersion) bool { return v.Manager != "" && v.UID == stored.UID }) {
		c.Detail += "; this program wrote it earlier, so its cache may be behind"
	}
}

func managersOf(obj *unstructured.Unstructured) []string {
	var names []string
	for _, entry := range obj.GetManagedFields() {
		names = append(names, entry.Manager)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func quoted(managers []string) string {
	if len(managers) == 0 {
		return "another writer"
	}
	names := make([]string, len(managers))
	for i, name := range managers {
		names[i] = strconv.Quote(name)
	}
	return listed(names)
}

func listed(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}
