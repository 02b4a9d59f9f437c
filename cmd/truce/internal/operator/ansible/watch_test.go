package ansible

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// load reads one entry, with this test binary for ansible-playbook unless o says otherwise.
func load(t *testing.T, o Options, keys string) (*handler, error) {
	t.Helper()
	if o.program == "" {
		o.program = os.Args[0]
	}
	runtime := Runtime(o)
	var loaded *handler
	read := runtime.Load
	runtime.Load = func(e *operator.Entry) (operator.Handler, error) {
		h, err := read(e)
		loaded, _ = h.(*handler)
		return h, err
	}
	_, err := operator.Load(writeFile(t, filepath.Join(t.TempDir(), "watches.yaml"), shopWatch+keys+"}"), runtime)
	return loaded, err
}

func TestRolesAndPlaybooksAreFound(t *testing.T) {
	testdata, err := filepath.Abs("testdata")
	must(t, err)
	shop := target{role: filepath.Join(testdata, "roles", "shop")}
	t.Setenv("ANSIBLE_COLLECTIONS_PATH", filepath.Join(testdata, "collections"))
	t.Setenv("ROLE", "shop")
	for _, c := range []struct {
		dir, rolesPath, keys string
		want                 target
	}{
		{testdata, "", "role: shop", shop},
		{testdata, "", `role: "${ROLE}"`, shop},
		{t.TempDir(), "", "role: " + shop.role, shop},
		{t.TempDir(), "/nowhere:" + testdata, "role: shop", shop},
		{t.TempDir(), filepath.Dir(shop.role), "role: shop", shop},
		{t.TempDir(), "", "role: test.shop.cleanup", target{role: "test.shop.cleanup"}},
		{testdata, "", "role: shop, playbook: cases.yml", target{playbook: filepath.Join(testdata, "cases.yml")}},
	} {
		t.Chdir(c.dir)
		t.Setenv("ANSIBLE_ROLES_PATH", c.rolesPath)
		h, err := load(t, defaultOptions(), c.keys)
		must(t, err)
		if h.main.target != c.want {
			t.Errorf("%s: found %+v, want %+v", c.keys, h.main.target, c.want)
		}
	}
}

func TestSettings(t *testing.T) {
	t.Setenv("WORKER_SHOP_TEST_EXAMPLE_COM", "2")
	t.Setenv("ANSIBLE_VERBOSITY_SHOP_TEST_EXAMPLE_COM", "8")
	const keys = `playbook: testdata/cases.yml, vars: {a: &x [yes, "${NOT_SET_ANYWHERE}"]}, finalizer: {name: a/b, vars: {b: *x}}`
	h, err := load(t, defaultOptions(), keys)
	must(t, err)
	same(t, "workers and verbosity", []int{h.workers, h.verbosity}, []int{2, 2})
	same(t, "the finalizer's vars", string(h.cleanup.vars[1]), `{b: [yes, "${NOT_SET_ANYWHERE}"]}`+"\n")

	t.Setenv("MAX_CONCURRENT_RECONCILES_SHOP_TEST_EXAMPLE_COM", "3")
	t.Setenv("ANSIBLE_VERBOSITY_SHOP_TEST_EXAMPLE_COM", "0")
	h, err = load(t, defaultOptions(), keys)
	must(t, err)
	same(t, "workers and verbosity", []int{h.workers, h.verbosity}, []int{3, 0})

	t.Setenv("VIRTUAL_ENV", "/venv")
	if got := string(inventory("")); !strings.Contains(got, `"/venv/bin/python3"`) {
		t.Errorf("the inventory is %s", got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	const fine = "playbook: testdata/cases.yml, "
	for _, c := range []struct {
		keys, want string
		change     func(*Options)
	}{
		{keys: "role: absent", want: "role absent is at none of roles/absent"},
		{keys: "role: ''", want: "both empty"},
		{keys: "playbook: absent.yml", want: "absent.yml"},
		{keys: "playbook: testdata", want: "is a folder"},
		{keys: fine + "vars: [a]", want: "vars: expected a map"},
		{keys: fine + "vars: &v {a: *v}", want: "vars: expected a map"},
		{keys: fine + "runTimeout: soon", want: `"soon" is not a duration`},
		{keys: fine + "finalizer: {vars: {}}", want: `finalizer: name ""`},
		{keys: fine + "finalizer: {name: a/b}", want: "add playbook, role or vars"},
		{keys: fine + "finalizer: {name: a/b, role: absent}", want: "finalizer: role absent"},
		{fine, "apt-get install ansible", func(o *Options) { o.program = "no-such-ansible-playbook" }},
		{fine, "--ansible-args: it ends inside quotes", func(o *Options) { o.args = `-e "a` }},
		{fine, "--run-timeout", func(o *Options) { o.runTimeout = -1 }},
	} {
		o := defaultOptions()
		if c.change != nil {
			c.change(&o)
		}
		if _, err := load(t, o, c.keys); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.keys, err, c.want)
		}
	}
}

func TestSplitWords(t *testing.T) {
	words, err := splitWords(` -e 'a="b c"'  "$HOME \" \n" x\ y '' `)
	must(t, err)
	same(t, "words", words, []string{"-e", `a="b c"`, `$HOME " \n`, "x y", ""})
}

func TestQuotesAroundAllArgumentsAreDropped(t *testing.T) {
	for line, want := range map[string][]string{
		`'--vault-password-file /pwd'`: {"--vault-password-file", "/pwd"},
		`'-e 'a=b c''`:                 {"-e", "a=b c"},
		`'-e "a=b c"'`:                 {"-e", "a=b c"},
		`'-e' 'a=b c'`:                 {"-e", "a=b c"},
		`-e 'a=b c'`:                   {"-e", "a=b c"},
		`''`:                           nil,
	} {
		words, err := splitArgs(line)
		must(t, err)
		same(t, line, words, want)
	}
}

func TestWhatOperatorSDKAcceptsIsAccepted(t *testing.T) {
	t.Setenv("SHADE", "blue")
	t.Setenv("my-name", "x")
	o := defaultOptions()
	o.verbosity, o.logEvents = 8, "some"
	h, err := load(t, o, `playbook: testdata/cases.yml, maxRunnerArtifacts: 0, vars: {a: "$SHADE/${SHADE}s ${my-name} $SHADES $1 $"},
    blacklist: [{Group: apps, Version: v1, Kind: Deployment}], finalizer: {Name: a/b, Vars: {Big: 1}}`)
	must(t, err)
	same(t, "vars", string(h.main.vars[0]), `{a: "blue/blues x $SHADES $1 $"}`+"\n")
	same(t, "artifacts", h.maxArtifacts, 20)
	same(t, "blacklist", h.blacklist, []schema.GroupVersionKind{{Group: "apps", Version: "v1", Kind: "Deployment"}})
	same(t, "finalizer", h.finalizer+" "+string(h.cleanup.vars[1]), "a/b {Big: 1}\n")
	same(t, "log level and warnings", fmt.Sprint(o.logLevel(), len(o.warnings())), "tasks2")
}

func TestOutputIsBounded(t *testing.T) {
	c := &capture{limit: 4}
	for _, part := range []string{"a se", "cret secre", "t z"} {
		_, _ = c.Write([]byte(part))
	}
	same(t, "output", c.String(), "a\n[output left out]\n z")
}
