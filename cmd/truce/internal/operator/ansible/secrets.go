package ansible

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// minSecret spares values such as "true" or "admin", whose hiding would give them away.
	minSecret = 6
	// Past maxSecretBytes, all of a run's text is withheld.
	maxSecretBytes = 64 << 20
)

// secrets are the values of the Secrets that a run has sent or read, to be kept
// out of what is said of it. That is a net under no_log: it cannot know what a
// role derives from them, or prints before it stores it.
type secrets struct {
	mu     sync.Mutex
	values map[string]bool
	bytes  int
}

// note is middleware.
func (s *secrets) note(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
	if req.Resource.GroupResource() != (schema.GroupResource{Resource: "secrets"}) || req.Stream || req.Verb == wire.Watch {
		return next(req)
	}
	add := func(body wire.Body) {
		if content, err := body.Content(); err == nil {
			s.addFrom(content)
		}
	}
	add(wire.ParseBody(req.HTTP.Header.Get("Content-Type"), req.Body))
	resp, err := next(req)
	if err == nil && req.Verb == wire.List {
		for _, item := range answered(resp).Items() {
			add(item)
		}
	} else if err == nil {
		add(answered(resp))
	}
	return resp, err
}

func (s *secrets) addFrom(secret map[string]any) {
	for _, value := range operator.SecretValues(secret) {
		s.add(value)
	}
}

func (s *secrets) add(value string) {
	if len(strings.TrimSpace(value)) < minSecret {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[string]bool{}
	}
	for _, spelling := range operator.Spellings(value) {
		if !s.values[spelling] && s.bytes <= maxSecretBytes {
			s.values[spelling] = true
			s.bytes += len(spelling)
		}
	}
}

func (s *secrets) hide(text string) string { return s.hideRendered(text, "") }

// hideRendered is for text whose template is known: see [operator.Hide].
func (s *secrets) hideRendered(text, template string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes > maxSecretBytes && text != "" {
		return safe.Placeholder
	}
	return operator.Hide(text, slices.Collect(maps.Keys(s.values)), template)
}
