package commit_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/commit"
)

var errFailed = errors.New("the function failed")

// store holds a Pod whose hostname is a log of the changes. Its first load waits for open.
type store struct {
	open           chan struct{}
	stored, cached *corev1.Pod
	requests       []string
}

func (s *store) Load(_ context.Context, fresh bool) (client.Object, bool, error) {
	if <-s.open; !fresh && s.cached != nil {
		return s.cached, false, nil
	}
	return s.stored, true, nil
}

func (s *store) Confirm(_ context.Context, obj client.Object) (client.Object, error) {
	if s.requests = append(s.requests, "confirm"); obj.GetResourceVersion() == s.stored.ResourceVersion {
		return nil, nil
	}
	return s.stored, nil
}

func (*store) SeparateStatus(context.Context) (bool, error) { return true, nil }

func (s *store) Write(_ context.Context, before, after client.Object, status bool) (bool, error) {
	pod := after.(*corev1.Pod)
	s.requests = append(s.requests, map[bool]string{false: pod.Spec.Hostname, true: "status"}[status])
	switch {
	case before.GetResourceVersion() != s.stored.ResourceVersion:
		return false, apierrors.NewConflict(schema.GroupResource{}, "p", errors.New("stale"))
	case strings.Contains(pod.Spec.Hostname, "X"):
		return false, apierrors.NewNotFound(schema.GroupResource{}, "something else")
	case strings.Contains(pod.Spec.Hostname, "?"):
		return false, &commit.UnknownError{Cause: errors.New("no answer")}
	}
	version, _ := strconv.Atoi(pod.ResourceVersion)
	pod.ResourceVersion = strconv.Itoa(version + 1)
	s.stored, s.cached = pod.DeepCopy(), nil
	return true, nil
}

// change appends its letter, and "!" then fails. "=" changes nothing, and "S" the status.
func change(letter string) commit.Call {
	return commit.Call{Change: func(obj client.Object) error {
		switch pod := obj.(*corev1.Pod); letter {
		case "=":
		case "S":
			pod.Status.Message += letter
		default:
			pod.Spec.Hostname += letter
		}
		return map[string]error{"!": errFailed}[letter]
	}}
}

func TestQueues(t *testing.T) {
	tests := map[string]struct {
		// The first call goes alone, and the rest queue up behind it. Those in failed get an error.
		calls, failed, stored string
		stale                 bool
		requests              []string
	}{
		"calls share a write, in order":          {calls: "abcd", stored: "abcd", requests: []string{"a", "abcd"}},
		"a function that fails is dropped alone": {calls: "ab!c", failed: "!", stored: "abc", requests: []string{"a", "abc"}},
		"a rejection is traced to its author":    {calls: "abXcd", failed: "X", stored: "abcd", requests: []string{"a", "abXcd", "abX", "ab", "abXc", "abX", "abc", "abcd"}},
		"an unknown outcome is not repeated":     {calls: "ab?", failed: "b?", stored: "a", requests: []string{"a", "ab?"}},
		"status and the rest are apart":          {calls: "abSSc", stored: "abc", requests: []string{"a", "ab", "status", "abc"}},
		"a stale input is replaced":              {calls: "a", stale: true, stored: "ra", requests: []string{"a", "ra"}},
		"no change is confirmed":                 {calls: "=", stale: true, stored: "r", requests: []string{"confirm"}},
		"and so is a function's error":           {calls: "!", stale: true, failed: "!", stored: "r", requests: []string{"confirm"}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &store{open: make(chan struct{}), stored: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p", ResourceVersion: "1"}}}
				if tt.stale {
					s.cached = s.stored.DeepCopy()
					s.stored.ResourceVersion, s.stored.Spec.Hostname = "2", "r"
				}
				queues, letters := commit.NewQueues(), strings.Split(tt.calls, "")
				failed := make([]string, len(letters))
				var calls sync.WaitGroup
				for i, letter := range letters {
					calls.Go(func() {
						if queues.Do(t.Context(), commit.Key{}, s, change(letter)).Err != nil {
							failed[i] = letter
						}
					})
					synctest.Wait()
				}
				close(s.open)
				calls.Wait()
				time.Sleep(time.Second) // The worker lingers before it ends.
				got := slices.Concat([]string{strings.Join(failed, ""), s.stored.Spec.Hostname}, s.requests)
				if diff := cmp.Diff(slices.Concat([]string{tt.failed, tt.stored}, tt.requests), got); diff != "" {
					t.Errorf("the failed calls, the stored ones and the requests (-want +got):\n%s", diff)
				}
			})
		})
	}
}

// slowStore answers a write only when its context ends.
type slowStore struct {
	*store
	ended chan struct{}
}

func (s slowStore) Write(ctx context.Context, _, _ client.Object, _ bool) (bool, error) {
	<-ctx.Done()
	close(s.ended)
	return false, &commit.UnknownError{Cause: ctx.Err()}
}

func TestASharedWriteEndsWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := slowStore{&store{open: make(chan struct{}), stored: &corev1.Pod{}}, make(chan struct{})}
		queues := commit.NewQueues()
		// This call writes nothing. It holds the worker until the other two wait together.
		go queues.Do(t.Context(), commit.Key{}, s, change("="))
		synctest.Wait()
		for _, patience := range []time.Duration{time.Minute, time.Hour} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if err := queues.Do(ctx, commit.Key{}, s, change("a")).Err; !errors.Is(err, commit.ErrUnknown) || !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("after %v: got %v, want an unknown outcome with the caller's own deadline", patience, err)
				}
			}()
			synctest.Wait()
		}
		began := time.Now()
		close(s.open)
		<-s.ended
		if took := time.Since(began); took != time.Hour {
			t.Errorf("the write ended after %v, want an hour", took)
		}
		time.Sleep(time.Second) // The worker lingers before it ends.
	})
}
