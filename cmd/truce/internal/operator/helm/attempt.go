package helm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// creations returns the keys of the objects that an attempt creates. They are stored with
// the pending revision, before any is written, and are removed once it is deployed.
// The attempt that replaces it inherits them. It returns nil if nothing was recorded,
// as by Helm, operator-sdk and format 2.
func (r *revision) creations() (keys []string) {
	_ = json.Unmarshal(r.secret.Data[createdKey], &keys)
	return keys
}

func (r *revision) setCreations(keys []string) { r.secret.Data[createdKey] = toJSON(keys) }

func (r *revision) names(o object) bool {
	return slices.ContainsFunc(r.objects, func(own object) bool { return own.key() == o.key() })
}

// created reports whether the attempt r has created live, which it names as o.
func (r *revision) created(o object, live *unstructured.Unstructured) bool {
	if keys := r.creations(); keys != nil && !isHook(o.content()) {
		// Someone else may have created it first.
		return slices.Contains(keys, o.key()) && writtenByUs(live)
	}
	// Both times are the server's, in whole seconds.
	return !live.GetCreationTimestamp().Time.Before(r.secret.CreationTimestamp.Time)
}

// dropCreation records, in memory, that o is not the attempt's creation. It reports whether that is news.
func (r *revision) dropCreation(o object) bool {
	keys := r.creations()
	at := slices.Index(keys, o.key())
	if at >= 0 {
		r.setCreations(slices.Delete(keys, at, at+1))
	}
	return at >= 0
}

// endAttempt removes, in memory, what only an attempt needs.
func (r *revision) endAttempt() {
	r.moveTo("")
	r.annotate(attemptAnnotation, "")
	r.annotate(failuresAnnotation, "")
	delete(r.secret.Data, createdKey)
	delete(r.secret.Data, generatedKey)
}

// mayHaveGenerated reports whether the attempt's objects may hold random values.
func (r *revision) mayHaveGenerated() bool {
	return r.creations() == nil || r.secret.Data[generatedKey] != nil
}

func writtenByUs(live metav1.Object) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == operator.FieldManager })
}

// failures returns how many attempts at stored have failed, and the key that the count is kept under.
// The count starts again with other inputs, other annotations, or the resource's deletion.
func (r *releaser) failures(stored *revision) (count int, key string) {
	key = digestOf(stored.annotation(inputsAnnotation), r.settings())[:16]
	if number, ok := strings.CutSuffix(stored.annotation(failuresAnnotation), "/"+key); ok {
		count, _ = strconv.Atoi(number)
	}
	return count, key
}

// countFailure changes stored in memory.
func (r *releaser) countFailure(stored *revision) {
	count, key := r.failures(stored)
	stored.annotate(failuresAnnotation, fmt.Sprintf("%d/%s", count+1, key))
}

// checkAttempts returns an error if the watch allows no further attempt at stored.
func (r *releaser) checkAttempts(stored *revision) error {
	if count, _ := r.failures(stored); r.watch.maxAttempts > 0 && count >= r.watch.maxAttempts {
		return finalError{fmt.Errorf("%s; that was attempt %d of %d: to try again, change the annotation %s", stored.Info.Description, count, r.watch.maxAttempts, retryAnnotation)}
	}
	return nil
}
