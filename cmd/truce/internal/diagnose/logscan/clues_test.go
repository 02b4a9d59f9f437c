package logscan

import (
	"fmt"
	"slices"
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
	if err := scanInto(strings.NewReader(log), Sink{Controller: func(c Controller, _ string) { got = append(got, c) }}); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]Controller{{"widget", "Widget"}, {"gadget", ""}}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheNamespaceIsTheObjectsOwn(t *testing.T) {
	for record, want := range map[string]string{
		`namespace="shop" err=nodes "web" already exists`:                                                          "",
		`namespace="shop" err=clusterroles.rbac.authorization.k8s.io "web" already exists`:                         "",
		`namespace="shop" err=nodes.longhorn.io "web" already exists`:                                              "shop",
		`cannot sync service shop/web: services "web" already exists`:                                              "shop",
		`cannot sync service/web: services "web" already exists`:                                                   "",
		`4m Warning Failed widget/web   services "web" already exists`:                                             "",
		`namespace="shop" err=clusterresourcequotas.quota.openshift.io "web" already exists`:                       "",
		`Service/shop/web dry-run failed: services "web" already exists`:                                           "shop",
		`/Service/shop/web: services "web" already exists`:                                                         "shop",
		`shop/Service/web: services "web" already exists`:                                                          "shop",
		`ingress/shop/web: ingresses.networking.k8s.io "web" already exists`:                                       "shop",
		`helmrelease/web.shop helmreleases.helm.toolkit.fluxcd.io "web" already exists`:                            "shop",
		`namespace="flux" err=Service/shop/web services "web" already exists`:                                      "shop",
		`GET /api/v1/namespaces/a/pods/b, POST /api/v1/namespaces/shop/services: services "web" already exists`:    "shop",
		`namespace="ops" name="all" Service.Namespace="shop" Service.Name="web" err=services "web" already exists`: "shop",
		`podNamespace=shop err=pods "web" already exists`:                                                          "shop",
		`ns=shop err=pods "web" already exists`:                                                                    "shop",
		`creating pod web in namespace shop: pods "web" already exists`:                                            "shop",
		`creating pod web in the "shop" namespace: pods "web" already exists`:                                      "shop",
		`kubectl create -n shop -f web.yaml failed: pods "web" already exists`:                                     "shop",
		`shop   4m   Warning   Failed   widget/web   services "web" already exists`:                                "shop",
		`Kafka(shop/web): services "web-brokers" already exists`:                                                   "shop",
		`key="shop/pear" err=services "web" already exists`:                                                        "shop",
		`widget="shop/pear" err=services "web" already exists`:                                                     "shop",
		`[shop/pear] services "web" already exists`:                                                                "shop",
		`sync shop/pear failed: services "web" already exists`:                                                     "shop",
		`shop_web__Service apply failed: services "web" already exists`:                                            "shop",
		`pod web_shop(1f): pods "web" already exists`:                                                              "shop",
		`creating {shop web}: pods "web" already exists`:                                                           "shop",
		`apps  Deployment  shop  web  OutOfSync  deployments.apps "web" already exists`:                            "shop",
		`{'Content-Type': 'application/json', 'apiVersion': 'apps/v1'} services "web" already exists`:              "",
		`image="acme/base" at /src/internal/web services "web" already exists`:                                     "",
		`replicaSet="other/web-1" pod="shop/web" err=pods "web" already exists`:                                    "shop",
	} {
		if got := scanAll(t, []byte(record)); len(got) != 1 || got[0].Object.Namespace != want {
			t.Errorf("%s: got %+v, want namespace %q", record, got, want)
		}
	}
}

const contested = `Apply failed with 1 conflict: conflict with "tuner" using apps/v1: .spec.replicas`

func objectsIn(t *testing.T, log string) (objects []Object) {
	t.Helper()
	for _, c := range scanAll(t, []byte(log)) {
		objects = append(objects, c.Object)
	}
	return objects
}

func TestToolsNameTheObjectOfAnApply(t *testing.T) {
	web := Object{"Deployment.apps", "shop", "web"}
	for lead, want := range map[string]Object{
		"conflict occurred while applying object shop/web apps/v1, Kind=Deployment: ":                                        web,
		"conflict occurred while applying object /a:b rbac.authorization.k8s.io/v1, Kind=ClusterRole: ":                      {"ClusterRole.rbac.authorization.k8s.io", "", "a:b"},
		"Deployment/shop/web dry-run failed (Conflict): ":                                                                    {"Deployment", "shop", "web"},
		"could not apply (apps/v1, Kind=Deployment) shop/web: ":                                                              web,
		`failed to apply Deployment "shop/web": `:                                                                            {"Deployment", "shop", "web"},
		`failed to apply deployment shop/web: `:                                                                              {"deployment", "shop", "web"},
		`Deployment.apps "web" namespace "shop": `:                                                                           web,
		`level=error resource=deployments.apps namespace=shop name=web err=`:                                                 {"deployments.apps", "shop", "web"},
		`applying Deployment web in namespace shop: `:                                                                        {"Deployment", "shop", "web"},
		`level=error kind=Deployment namespace=shop name=web err=`:                                                           {"Deployment", "shop", "web"},
		"GroupVersionKind: \"apps/v1, Kind=Deployment\"\nName: \"web\", Namespace: \"shop\"\nfor: \"web.yaml\": ":            web,
		"Namespace/shop dry-run failed (Conflict): ":                                                                         {"Namespace", "", "shop"},
		"kubernetes:apps/v1:Deployment (site):\n  error: the server reported that \"shop/web\" failed to fully initialize: ": web,
		"kubernetes:core/v1:ServicePatch (site):\n  error: resource shop/web was not successfully created: ":                 {"Service", "shop", "web"},
		"│ Error: a conflict when trying to apply the manifest for \"shop/web\"\n│\n│ ":                                      {"", "shop", "web"},
		"Error: shop/web failed to run apply: ":                                                                              {"", "shop", "web"},
		"update deployment/web (apps/v1) namespace: shop: ":                                                                  {"deployment.apps", "shop", "web"},
		"PATCH at: https://api.example.com/apis/apps/v1/namespaces/shop/deployments/web?force=false. ":                       {"deployments.apps", "shop", "web"},
	} {
		if diff := cmp.Diff([]Object{want}, objectsIn(t, lead+contested)); diff != "" {
			t.Errorf("after %q (-want +got):\n%s", lead, diff)
		}
	}
}

func TestOneSentenceAboutSeveralObjects(t *testing.T) {
	about := func(name string) string {
		return "applying object shop/" + name + " apps/v1, Kind=Deployment: " + contested
	}
	both := about("web") + " && " + about("api")
	want := []Object{{"Deployment.apps", "shop", "web"}, {"Deployment.apps", "shop", "api"}}
	for name, log := range map[string]string{
		"once":                    both,
		"under two keys":          toJSON(object{"error": both, "errorVerbose": both}, ""),
		"also without its object": toJSON(object{"cause": contested, "error": both, "msg": contested}, ""),
		"wrapped":                 strings.Join(fold(both, 50), "\n"),
	} {
		if diff := cmp.Diff(want, objectsIn(t, log)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestABoxBreaksLinesAnywhere(t *testing.T) {
	record := "shop-7d9f-x2 E0304 10:15:01.120034 1 a.go:1] " + onPear + storage + "Precondition failed: UID in precondition: " + uidA + ", UID in object meta:"
	want := Object{"widgets.shop.example.com", "orchard", "pear"}
	for width := 60; width < 200; width++ {
		var box strings.Builder
		for _, row := range slices.Repeat(chunks(record, width), 2) {
			fmt.Fprintf(&box, "│ %-*s │\n", width, row)
		}
		// The selection begins inside the box.
		if got := objectsIn(t, strings.TrimPrefix(box.String(), "│ ")); !cmp.Equal(got, []Object{want, want}) {
			t.Fatalf("got %+v from\n%s", got, &box)
		}
	}
}

func TestTheControllerInALoggersName(t *testing.T) {
	for lead, want := range map[string]string{
		"2026-03-04T10:15:01Z\tERROR\tcontroller-runtime.manager.controller.widget\tReconciler error\t": "widget",
		"2026-03-04T10:15:01Z ERROR controllers.Widget failed ":                                         "Widget",
		`E0304 10:15:01.120034 1 controller.go:3] shop/controller/gadget "error"=`:                      "gadget",
		`E0304 10:15:01.120034 1 controller.go:3] shop/issuer "msg"="failed" "error"=`:                  "shop/issuer",
		`E0304 10:15:01.120034 1 controller.go:3] "orchard/pear: failed" err=`:                          "",
		`E0304 10:15:01.120034 1 controller.go:3] "Unhandled Error" logger="UnhandledError" err=`:       "",
		`{"logger":"controller.widget","error":`:                                                        "widget",
		`{"logger":"controller-runtime.controller","controller":"gadget","error":`:                      "gadget",
		"2026-03-04T10:15:01Z\tERROR\tcontroller/controller.go:3\tfailed\t":                             "",
		`"aggregation-controller": `:                                                                    "",
	} {
		if got := scanAll(t, []byte(lead+strconv.Quote(stale))); len(got) != 1 || got[0].Controller.Name != want {
			t.Errorf("%q: got %+v, want %q", lead, got, want)
		}
	}
}
