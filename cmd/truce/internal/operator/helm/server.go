package helm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// recent is how old the server's facts may be when a new revision is rendered. A burst of installs then shares one
// discovery.
const recent = 5 * time.Second

// helmVersion is what .Capabilities shows under operator-sdk 1.42.
const helmVersion = "v3.18"

// facts are what a chart can ask of the server through .Capabilities.
type facts struct {
	capabilities *common.Capabilities
	// packed is capabilities as a revision stores them.
	packed  []byte
	digest  string
	askedAt time.Time
}

// serverFacts keeps the facts, which several requests go into.
type serverFacts struct {
	client *discovery.DiscoveryClient

	// asking lets callers share one answer. Readers of latest do not wait for it.
	asking sync.Mutex
	latest atomic.Pointer[facts]
}

// since returns facts that are no older than t.
func (s *serverFacts) since(ctx context.Context, t time.Time) (*facts, error) {
	if f := s.latest.Load(); f != nil && f.askedAt.After(t) {
		return f, nil
	}
	s.asking.Lock()
	defer s.asking.Unlock()
	previous := s.latest.Load()
	if previous != nil && previous.askedAt.After(t) {
		return previous, nil
	}
	f, err := s.ask(ctx, previous)
	if err != nil {
		return nil, fmt.Errorf("asking the server for its version and APIs: %w", err)
	}
	s.latest.Store(f)
	return f, nil
}

func (s *serverFacts) ask(ctx context.Context, previous *facts) (*facts, error) {
	askedAt := time.Now()
	version, err := s.client.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, err
	}
	groups, lists, err := s.client.ServerGroupsAndResourcesWithContext(ctx)
	down, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, err
	}
	var apis []string
	for _, group := range groups {
		for _, v := range group.Versions {
			apis = append(apis, v.GroupVersion)
		}
	}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			apis = append(apis, list.GroupVersion+"/"+resource.Kind)
		}
	}
	// An aggregated server that is down has not been uninstalled: no chart should drop its objects.
	for gv := range down {
		apis = append(apis, gv.String())
		if previous == nil {
			continue
		}
		for _, api := range previous.capabilities.APIVersions {
			if strings.HasPrefix(api, gv.String()+"/") {
				apis = append(apis, api)
			}
		}
	}
	slices.Sort(apis)
	apis = slices.Compact(apis)
	capabilities := &common.Capabilities{KubeVersion: common.KubeVersion{Version: version.GitVersion, Major: version.Major, Minor: version.Minor}, APIVersions: apis}
	capabilities.HelmVersion.Version = helmVersion
	packed, err := pack(capabilities)
	return &facts{capabilities: capabilities, packed: packed, digest: digestOf(append([]string{version.GitVersion}, apis...)...), askedAt: askedAt}, err
}

// recheck asks again, and calls changed if the answer is another.
func (s *serverFacts) recheck(ctx context.Context, changed func()) {
	before := s.latest.Load()
	after, err := s.since(ctx, time.Now())
	if err != nil {
		log.FromContext(ctx).V(1).Info("Keeping what is known of the server", "cause", err.Error())
	} else if before != nil && before.digest != after.digest {
		changed()
	}
}
