package proxy

import (
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const maxGivenObjects = 20_000

// givenVersions knows the newest version of each object that the program has been given, by a read,
// a watch or the answer to a write. A patch is guarded only against what came after that one: the
// program may have acted on anything earlier, and its requests do not tell.
//
// A version is added before the program can receive it. An entry goes when 20,000 others have
// been used since, and then that object's patches pass as they are. A nil one knows nothing.
type givenVersions struct {
	mu     sync.Mutex
	newest *lru.Cache // Key to given
	// unknown has the resources that the program was given in a form that the proxy does not read.
	unknown map[schema.GroupResource]bool
}

type given struct {
	version string
	// inDoubt means that a write of the program's may have been stored since, and was not answered.
	// What it stored must not pass for another's, so nothing is guarded until a response shows the object.
	inDoubt bool
}

func newGivenVersions() *givenVersions {
	return &givenVersions{newest: lru.New(maxGivenObjects), unknown: map[schema.GroupResource]bool{}}
}

// addResponse takes the body of a response that succeeded. It is zero if it was not read.
func (g *givenVersions) addResponse(req *Request, body wire.Body, items []wire.Body) {
	resource := req.Resource.GroupResource()
	switch _, isStatus := body.Status(); {
	case strings.HasSuffix(body.Kind.Kind, "List") && body.Name == "":
		for _, item := range items {
			g.add(Key{Resource: resource, Namespace: item.Namespace, Name: item.Name}, item.Version)
		}
	case !isStatus && (req.IsWhole() || body.Is(req.Resource)):
		key := Key{Resource: resource, Namespace: body.Namespace, Name: body.Name}
		g.add(key, body.Version)
		g.setDoubt(key, false)
	}
}

// add takes a key with no name for a Table, or whatever else does not say which versions it shows.
func (g *givenVersions) add(key Key, version string) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if known := g.get(key); key.Name == "" {
		g.unknown[key.Resource] = true
	} else if overlay.Ordered(version) && !overlay.Later(known.version, version) {
		g.newest.Add(key, given{version, known.inDoubt})
	}
}

func (g *givenVersions) setDoubt(key Key, inDoubt bool) {
	if g == nil || key.Name == "" {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.newest.Add(key, given{g.get(key).version, inDoubt})
}

// get needs mu.
func (g *givenVersions) get(key Key) given {
	value, _ := g.newest.Get(key)
	known, _ := value.(given)
	return known
}

// of returns the newest version of an object that the program has been given, or "" if that is not known.
func (g *givenVersions) of(key Key) string {
	if g == nil {
		return ""
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if known := g.get(key); !known.inDoubt && !g.unknown[key.Resource] {
		return known.version
	}
	return ""
}
