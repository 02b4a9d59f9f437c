package overlay_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/seedtest"
)

func TestMain(m *testing.M) {
	// Flags on the command line are parsed later, and win.
	if flag.Set("rapid.seed", strconv.FormatUint(seedtest.Seed(), 10)) != nil || flag.Set("rapid.checks", "1000") != nil || flag.Set("rapid.steps", "60") != nil {
		os.Exit(2)
	}
	m.Run()
}

type object = metav1.PartialObjectMetadata

var (
	keys   = []overlay.Key{{Namespace: "x", Name: "a"}, {Namespace: "x", Name: "b"}, {Namespace: "y", Name: "a"}}
	scopes = []overlay.Key{{}, {Namespace: "x"}, {Namespace: "y"}}
	// The informer does not ask for hidden objects.
	colors = []string{"red", "blue", "hidden"}
)

// world is a server that keeps all its states, an informer that lags, and a
// client whose answers arrive late and out of order. The model of a read is
// naive: it must show some state of the server, no earlier than floor.
type world struct {
	states  []map[overlay.Key]*object // by version; version 0 is not used
	applied int
	store   cache.Indexer
	overlay *overlay.Overlay
	clock   overlay.Seq
	// arrivals deliver the answers that are on their way.
	arrivals []func()
	// floor is raised by each write that returns, and by each read.
	floor map[overlay.Key]int
}

func newWorld() *world {
	w := &world{states: []map[overlay.Key]*object{{}, {}}, applied: 1, floor: map[overlay.Key]int{}}
	w.store = cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		cache.NamespaceIndex: cache.MetaNamespaceIndexFunc,
		"color":              func(obj any) ([]string, error) { return []string{obj.(*object).Labels["color"]}, nil },
	})
	w.overlay = overlay.New(w.store, func() string { return strconv.Itoa(w.applied) })
	return w
}

func (w *world) now() overlay.Seq { w.clock++; return w.clock }

func (w *world) version() int { return len(w.states) - 1 }

func (w *world) visible(key overlay.Key, version int) metav1.Object {
	if obj := w.states[version][key]; obj != nil && obj.Labels["color"] != "hidden" {
		return obj
	}
	return nil
}

// commit stores key in a color, or deletes it for "".
func (w *world) commit(key overlay.Key, color string) {
	next, version := maps.Clone(w.states[w.version()]), strconv.Itoa(w.version()+1)
	uid := types.UID(version)
	if old := next[key]; old != nil {
		uid = old.UID
	}
	delete(next, key)
	if color != "" {
		next[key] = &object{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: uid, ResourceVersion: version, Labels: map[string]string{"color": color}}}
	}
	w.states = append(w.states, next)
}

func within(scope overlay.Key) []overlay.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key overlay.Key) bool {
		return scope != key && (scope.Name != "" || scope.Namespace != "" && scope.Namespace != key.Namespace)
	})
}

func (w *world) write(t *rapid.T) {
	key, started := rapid.SampledFrom(keys).Draw(t, "key"), w.now()
	w.commit(key, rapid.SampledFrom(colors).Draw(t, "color"))
	version, partial := w.version(), rapid.IntRange(0, 3).Draw(t, "partial") == 0
	w.arrivals = append(w.arrivals, func() {
		if partial {
			w.overlay.Invalidate(key, overlay.Invalidation{Started: started, Ended: w.now(), Until: strconv.Itoa(version)})
		} else {
			w.overlay.Put(key, w.visible(key, version), strconv.Itoa(version), started)
		}
		w.floor[key] = max(w.floor[key], version)
	})
}

func (w *world) remove(t *rapid.T) {
	scope, started := rapid.SampledFrom(slices.Concat(keys, scopes)).Draw(t, "scope"), w.now()
	d := overlay.Invalidation{Started: started}
	// The answer to a delete may have the UID, and a version that the object had.
	if old := w.states[w.version()][scope]; old != nil && rapid.Bool().Draw(t, "identified") {
		d.Gone, d.Until, d.Filtered = old.UID, rapid.SampledFrom([]string{string(old.UID), old.ResourceVersion}).Draw(t, "until"), true
	}
	for _, key := range within(scope) {
		w.commit(key, "")
	}
	version := w.version()
	w.arrivals = append(w.arrivals, func() {
		d.Ended = w.now()
		w.overlay.Invalidate(scope, d)
		for _, key := range within(scope) {
			w.floor[key] = max(w.floor[key], version)
		}
	})
}

// ask lists scope, and returns the arrival of the answer.
func (w *world) ask(scope overlay.Key) func() {
	started, version := w.now(), w.version()
	var objects []metav1.Object
	for _, key := range within(scope) {
		if obj := w.visible(key, version); obj != nil {
			objects = append(objects, obj)
		}
	}
	return func() { w.overlay.PutList(scope, objects, strconv.Itoa(version), started) }
}

func (w *world) arrive(t *rapid.T) {
	if len(w.arrivals) > 0 {
		i := rapid.IntRange(0, len(w.arrivals)-1).Draw(t, "answer")
		w.arrivals[i]()
		w.arrivals = slices.Delete(w.arrivals, i, i+1)
	}
}

// advance moves the store on, by events or by a relist.
func (w *world) advance(t *rapid.T, to int) {
	w.applied = to
	var items []any
	for _, key := range keys {
		if obj := w.visible(key, to); obj != nil {
			items = append(items, obj)
		}
	}
	if err := w.store.Replace(items, ""); err != nil {
		t.Fatal(err)
	}
}

// trim leaves room for all marks and a few objects, or for next to nothing.
func (w *world) trim(t *rapid.T) {
	w.overlay.Trim(rapid.SampledFrom([]int{1 << 30, 1 << 30, 150_000, 50_000, 1000}).Draw(t, "limit"), func(metav1.Object) int { return 100_000 }, w.now)
}

func (w *world) read(t *rapid.T) {
	scope := rapid.SampledFrom(slices.Concat(keys, scopes)).Draw(t, "scope")
	defer w.overlay.Pin(scope)()
	for _, invalid := range w.overlay.InvalidScopes(scope) {
		w.ask(invalid)()
	}
	w.trim(t)
	listed := w.overlay.List()
	for _, key := range within(scope) {
		got := w.overlay.Lookup(key)
		version := max(w.floor[key], w.applied)
		for version <= w.version() && w.visible(key, version) != got {
			version++
		}
		if version > w.version() {
			t.Fatalf("%s reads as %v, which it has not been since version %d", key, got, max(w.floor[key], w.applied))
		}
		w.floor[key] = version

		wantOnce(t, listed, key, got, true)
		for index, values := range map[string][]string{"color": colors, cache.NamespaceIndex: {"x", "y"}} {
			for _, value := range values {
				items, err := w.overlay.ByIndex(index, value)
				if err != nil {
					t.Fatal(err)
				}
				wantOnce(t, items, key, got, got != nil && (got.GetLabels()["color"] == value || got.GetNamespace() == value))
			}
		}
	}
}

// wantOnce checks that items has want as its one copy of key, or none if it does not match.
func wantOnce(t *rapid.T, items []any, key overlay.Key, want metav1.Object, matches bool) {
	copies := slices.DeleteFunc(slices.Clone(items), func(item any) bool {
		return item.(*object).Namespace != key.Namespace || item.(*object).Name != key.Name
	})
	if present := want != nil && matches; present && (len(copies) != 1 || copies[0] != want) || !present && len(copies) > 0 {
		t.Fatalf("a list has %v of %s, and Get %v", copies, key, want)
	}
}

func TestReadsAgreeWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		t.Repeat(map[string]func(*rapid.T){
			"write": w.write, "remove": w.remove, "arrive": w.arrive, "arrive again": w.arrive, "read": w.read, "read again": w.read,
			"rival": func(t *rapid.T) {
				w.commit(rapid.SampledFrom(keys).Draw(t, "key"), rapid.SampledFrom(append([]string{""}, colors...)).Draw(t, "color"))
			},
			"another reader asks": func(t *rapid.T) {
				w.arrivals = append(w.arrivals, w.ask(rapid.SampledFrom(slices.Concat(keys, scopes)).Draw(t, "scope")))
			},
			"watch": func(t *rapid.T) { w.advance(t, min(w.version(), w.applied+rapid.IntRange(1, 3).Draw(t, "events"))) },
			"trim":  w.trim,
			"evict": func(*rapid.T) { w.overlay.Evict() },
			"probe": func(*rapid.T) { w.overlay.SetEndVersion(strconv.Itoa(w.version()), w.now()) },
		})

		for len(w.arrivals) > 0 {
			w.arrive(t)
		}
		w.overlay.SetEndVersion(strconv.Itoa(w.version()), w.now())
		w.advance(t, w.version())
		if objects, marks := w.overlay.Size(); objects+marks > 0 || w.overlay.NeedsEndVersion(w.now()) {
			t.Fatalf("%d objects and %d marks are left after the store has caught up", objects, marks)
		}
	})
}

// interrupted is a store that lets something happen just after it has been read.
type interrupted struct {
	cache.Indexer
	// after runs at the end of the read that follows skipped others.
	after   func()
	skipped int
}

func (s *interrupted) interrupt() {
	if s.skipped--; s.skipped == -1 {
		s.after()
	}
}

func (s *interrupted) List() []any {
	defer s.interrupt()
	return s.Indexer.List()
}

func (s *interrupted) GetByKey(key string) (any, bool, error) {
	defer s.interrupt()
	return s.Indexer.GetByKey(key)
}

func TestAReaderKeepsTheEntryThatAnotherSawPassed(t *testing.T) {
	at := func(version string) *object {
		return &object{ObjectMeta: metav1.ObjectMeta{Namespace: "x", Name: "a", ResourceVersion: version}}
	}
	reads := map[string]func(*overlay.Overlay) []any{
		"List": (*overlay.Overlay).List,
		"Get":  func(o *overlay.Overlay) []any { return []any{o.Lookup(keys[0])} },
	}
	for name, read := range reads {
		for i, stored := range slices.Repeat([][]any{nil, {at("5")}}, 3) {
			store := &interrupted{Indexer: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), skipped: i / 2}
			if err := store.Replace(stored, ""); err != nil {
				t.Fatal(err)
			}
			o := overlay.New(store, func() string { return "5" })
			o.Put(keys[0], at("6"), "6", 1)
			store.after = func() {
				_ = store.Update(at("6"))
				o.Lookup(keys[0])
			}
			if got := read(o); len(got) != 1 || got[0] == nil || got[0].(*object).ResourceVersion != "6" {
				t.Errorf("%s over %v gave %v, want version 6", name, stored, got)
			}
		}
	}
}

func TestALongListShowsTheFewObjectsThatTheOverlayKnowsBetter(t *testing.T) {
	at := func(namespace, name, version string) *object {
		return &object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, ResourceVersion: version, UID: types.UID(namespace + name)}}
	}
	store, want := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), map[string]string{}
	for i := range 100 {
		obj := at([]string{"x", "y"}[i%2], strconv.Itoa(i/2), "5")
		if want[obj.Namespace+obj.Name] = "5"; store.Add(obj) != nil {
			t.Fatal("the store refused", obj)
		}
	}
	o := overlay.New(store, func() string { return "5" })
	o.Put(overlay.Key{Namespace: "x", Name: "1"}, at("x", "1", "6"), "6", 1)
	o.Put(overlay.Key{Namespace: "x", Name: "new"}, at("x", "new", "7"), "7", 2)
	o.Put(overlay.Key{Namespace: "x", Name: "2"}, nil, "8", 3)
	o.Invalidate(overlay.Key{Namespace: "x", Name: "3"}, overlay.Invalidation{Started: 4, Ended: 5, Until: "5", Gone: "x3", Filtered: true})
	want["x1"], want["xnew"] = "6", "7"
	delete(want, "x2")
	delete(want, "x3")

	got, items := map[string]string{}, o.List()
	for _, item := range items {
		got[string(item.(*object).UID)] = item.(*object).ResourceVersion
	}
	if !maps.Equal(got, want) || len(items) != len(want) {
		t.Errorf("got %d items, %v, want %v", len(items), got, want)
	}
}
