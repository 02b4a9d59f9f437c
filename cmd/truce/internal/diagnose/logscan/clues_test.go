package logscan

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestCluesNameTheObjectAndTheController(t *testing.T) {
	const widgets = "widgets.shop.example.com"
	type clue struct {
		Controller, Source string
		Object             Object
	}
	for name, want := range map[string]clue{
		"zap-json.log":         {"widget", "", Object{widgets, "orchard", "pear"}},
		"java-fabric8.log":     {"", "", Object{widgets, "orchard", "pear"}},
		"rust-tracing.log":     {"", "", Object{widgets, "orchard", "pear"}},
		"kubectl-output.log":   {"", "", Object{"deployments.apps", "orchard", "pear-web"}},
		"helm-cli.log":         {"", "", Object{"Deployment.apps", "orchard", "pear-web"}},
		"flux-and-argo.log":    {"kustomization", "", Object{"Deployment", "orchard", "pear-web"}},
		"events-yaml.log":      {"endpoint-controller", "", Object{"endpoints", "orchard", "pear-web"}},
		"events-table.log":     {"", "", Object{"endpoints", "", "pear-web"}},
		"journald.log":         {"", "node-agent", Object{"leases.coordination.k8s.io", "", "worker-3"}},
		"stern-namespaces.log": {"", "shop-operator-7d9f-abcde", Object{}},
		"audit-log.log":        {"manager", "", Object{widgets, "orchard", "pear"}},
		// The namespace in the envelope is the operator's, not the object's.
		"cloud-logging-json.log": {"", "", Object{widgets, "", "pear"}},
	} {
		c := scanAll(t, sampleNamed(t, name).log)[0]
		if diff := cmp.Diff(want, clue{c.Controller.Name, c.Source, c.Object}); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestStamps(t *testing.T) {
	at := time.Date(2026, 3, 4, 10, 15, 1, 120e6, time.UTC)
	second := at.Truncate(time.Second)
	for prefix, want := range map[string]Stamp{
		"":                                 {},
		"10:15:01.120 ERROR ":              {},
		"2026-03-04T11:15:01.120+01:00 ":   {Time: at},
		"2026-03-04 05:15:01.120 -0500 ":   {Time: at},
		"[2026-03-04 10:15:01,120] ":       {Time: at, Zoneless: true},
		"2026/03/04 10:15:01 ":             {Time: second, Coarse: true, Zoneless: true},
		"E0304 10:15:01.120000 1 a.go:1] ": {Time: at, Zoneless: true},
		"E1231 10:15:01.120000 1 a.go:1] ": {Time: time.Date(2025, 12, 31, 10, 15, 1, 120e6, time.UTC), Zoneless: true},
		"Mar  4 10:15:01 host unit[1]: ":   {Time: second, Coarse: true, Zoneless: true},
		"0000-01-01T00:00:00+05:00 ":       {},
		"E0100 00:00:00.1 ":                {},
		`Mar  4 11:15:01 host unit[1]: time="2026-03-04T10:15:01Z" error=`:              {Time: second, Coarse: true},
		`E0304 10:15:01.120000 1 a.go:1] obj={"time":"2025-01-01T00:00:00Z"} err=`:      {Time: at, Zoneless: true},
		`{"ts":"2026-03-04T10:15:01Z","obj":{"time":"2025-01-01T00:00:00.5Z"},"error":`: {Time: second, Coarse: true},
		"1.77261930112e+09\tERROR\t":                                             {Time: at},
		`{"ts":1772619301.12,"error":`:                                           {Time: at},
		`time="2026-03-04T10:15:01Z" error=`:                                     {Time: second, Coarse: true},
		`2026-03-04T10:15:01.12Z stderr F {"ts":"2026-03-04T10:15:01Z","error":`: {Time: at},
	} {
		got := scanAll(t, []byte(prefix+strconv.Quote(stale)))
		if len(got) != 1 || !cmp.Equal(got[0].Stamp, want) {
			t.Errorf("%q: got %+v, want %+v", prefix, got, want)
		}
	}
}

func TestLinesCountFromTheRecordsStart(t *testing.T) {
	for name, want := range map[string][]int{
		"klog-text.log":          {2, 3, 4, 10},
		"java-fabric8.log":       {2, 9},
		"cloud-logging-json.log": {15, 32, 45},
	} {
		var got []int
		for _, c := range scanAll(t, sampleNamed(t, name).log) {
			got = append(got, c.Line)
		}
		if !cmp.Equal(got, want) {
			t.Errorf("%s: got lines %v, want %v", name, got, want)
		}
	}
}

func TestControllersAnnounceThemselves(t *testing.T) {
	log := `{"level":"info","msg":"Starting workers","controller":"widget","controllerKind":"Widget","worker count":1}
I0304 10:15:00.120034 1 controller.go:1] "Starting workers" controller="gadget"`
	var got []Controller
	if err := Scan(strings.NewReader(log), testNow, Sink{Controller: func(c Controller, _ string) { got = append(got, c) }}); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]Controller{{"widget", "Widget"}, {"gadget", ""}}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheNamespaceIsTheObjectsOwn(t *testing.T) {
	for record, want := range map[string]string{
		`namespace="shop" err=nodes "web" already exists`:                                  "",
		`namespace="shop" err=clusterroles.rbac.authorization.k8s.io "web" already exists`: "",
		`namespace="shop" err=nodes.longhorn.io "web" already exists`:                      "shop",
		`replicaSet="other/web-1" pod="shop/web" err=pods "web" already exists`:            "shop",
	} {
		if got := scanAll(t, []byte(record)); len(got) != 1 || got[0].Object.Namespace != want {
			t.Errorf("%s: got %+v, want namespace %q", record, got, want)
		}
	}
}
