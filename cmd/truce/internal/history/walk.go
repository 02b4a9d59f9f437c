package history

import (
	"context"
	"errors"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/live/exact"
)

// End is why a history reaches no further back.
type End string

// The ways in which a walk ends.
const (
	// Beginning means that no object of this name was found before the first step.
	Beginning End = "beginning"
	// Compacted means that the server has forgotten what came earlier.
	Compacted End = "compacted"
	// Limit means that there are more steps than were asked for.
	Limit End = "limit"
	// Unsupported means that the server keeps no versions of this resource.
	Unsupported End = "unsupported"
)

// Log is the recent past of an object.
type Log struct {
	// Steps are oldest first.
	Steps []Step
	End   End
	// Current is the version after the last step, or nil if there is no object.
	Current *unstructured.Unstructured

	// version is where a watch goes on.
	version string
	// secrets are those of every version so far.
	secrets *redact.Secrets
}

var errUnsupported = errors.New("the server does not list by exact version")

// Walk returns the last steps of the object, at most limit. It goes on past a
// deletion into an earlier object of the same name.
func (s Source) Walk(ctx context.Context, limit int) (Log, error) {
	current, version, err := s.now(ctx)
	if err != nil {
		return Log{}, err
	}
	log := Log{Current: current, version: version, secrets: &redact.Secrets{}}
	// The write that produced writes[i] led from versions[i+1] to versions[i].
	versions, writes := []*unstructured.Unstructured{current}, []string{}
	// oldest is the version before the steps so far. While it is nil, absentAt is
	// a version at which there was no object.
	oldest := current
	absentAt, err := parseVersion(version)
	for err == nil && log.End == "" {
		var before *unstructured.Unstructured
		var at uint64
		if oldest == nil {
			before, at, err = s.lastBefore(ctx, absentAt)
		} else if at, err = parseVersion(oldest.GetResourceVersion()); err == nil {
			absentAt = at - 1
			before, err = s.exactly(ctx, absentAt)
		}
		switch {
		case err != nil:
		case before == nil && oldest == nil:
			log.End = Beginning
		case len(writes) >= limit:
			log.End = Limit
		default:
			versions, writes = append(versions, before), append(writes, strconv.FormatUint(at, 10))
			oldest = before
		}
	}
	switch {
	case isCompacted(err):
		log.End = Compacted
	case errors.Is(err, errUnsupported), apierrors.IsBadRequest(err), apierrors.IsInvalid(err):
		log.End = Unsupported
	case err != nil:
		return Log{}, err
	}
	s.redact(log.secrets, versions...)
	for i, write := range slices.Backward(writes) {
		log.Steps = append(log.Steps, newStep(versions[i+1], versions[i], write))
	}
	return log, nil
}

func isCompacted(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

func parseVersion(version string) (uint64, error) {
	n, err := strconv.ParseUint(version, 10, 64)
	if err != nil || n == 0 {
		return 0, errUnsupported
	}
	return n, nil
}

// exactly returns the object as of version, and an error rather than a later one.
func (s Source) exactly(ctx context.Context, version uint64) (*unstructured.Unstructured, error) {
	if version == 0 {
		return nil, nil // "0" would mean any version
	}
	obj, err := exact.At(ctx, s.resource(), s.Name, strconv.FormatUint(version, 10))
	if obj == nil {
		return nil, err
	}
	if got, err := parseVersion(obj.GetResourceVersion()); err != nil || got > version {
		return nil, errUnsupported
	}
	return obj, nil
}

// lastBefore looks for an object that was deleted at or before absentAt, and
// returns its last version with the version of its deletion. Nothing points to
// it, so this samples at growing distances and then bisects. It can miss an
// object that lived for less than about a third of the writes since.
func (s Source) lastBefore(ctx context.Context, absentAt uint64) (*unstructured.Unstructured, uint64, error) {
	var last *unstructured.Unstructured
	// low is a version that has the object or is compacted; high is one without it.
	low, high := uint64(0), absentAt
	probe := func(version uint64) error {
		obj, err := s.exactly(ctx, version)
		switch {
		case obj != nil:
			last, low = obj, version
		case isCompacted(err):
			low = version
		case err != nil:
			return err
		default:
			high = version
		}
		return nil
	}
	for distance := uint64(1); distance < absentAt && low == 0; distance += 1 + distance/3 {
		if err := probe(absentAt - distance); err != nil {
			return nil, 0, err
		}
	}
	for low > 0 && high-low > 1 {
		if err := probe(low + (high-low)/2); err != nil {
			return nil, 0, err
		}
	}
	return last, high, nil
}
