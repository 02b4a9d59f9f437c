package logscan

import (
	"fmt"
	"html"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	modified   = "the object has been modified; please apply your changes to the latest version and try again"
	onPear     = `Operation cannot be fulfilled on widgets.shop.example.com "pear": `
	storage    = "StorageError: invalid object, Code: 4, Key: /registry/shop.example.com/widgets/orchard/pear, ResourceVersion: 0, AdditionalErrorMsg: "
	uidA, uidB = "11111111-aaaa-4bbb-8ccc-000000000001", "22222222-aaaa-4bbb-8ccc-000000000002"
)

func pear(kind Type, variant Variant) Message {
	return Message{Type: kind, Variant: variant, Resource: "widgets.shop.example.com", Name: "pear"}
}

var wordings = []struct {
	text string
	want Message
}{
	{onPear + modified, pear(StaleVersion, "")},
	{onPear + storage + "Precondition failed: ResourceVersion in precondition: 7, ResourceVersion in object meta: 9", pear(StaleVersion, Precondition)},
	{onPear + "precondition failed: ResourceVersion in precondition: 7, ResourceVersion in object meta: 9", pear(StaleVersion, Precondition)},
	{onPear + "StorageError: resource version conflicts, Code: 3, Key: /k, ResourceVersion: 0", pear(StaleVersion, "")},
	{`Operation cannot be fulfilled on StatefulSet.apps "db": the ResourceVersion in the precondition (7) does not match the ResourceVersion in record (9). The object might have been modified`,
		Message{Type: StaleVersion, Variant: Precondition, Resource: "StatefulSet.apps", Name: "db"}},
	{onPear + storage + "Precondition failed: UID in precondition: " + uidA + ", UID in object meta: ", pear(UIDPrecondition, Deleted)},
	{onPear + storage + "Precondition failed: UID in precondition: " + uidA + ", UID in object meta: " + uidB, pear(UIDPrecondition, Recreated)},
	{onPear + "Precondition failed: UID in precondition: " + uidA + ", UID in object meta: " + uidB, pear(UIDPrecondition, Recreated)},
	{onPear + "the UID in the precondition (" + uidA + ") does not match the UID in record (" + uidB + "). The object might have been deleted and then recreated", pear(UIDPrecondition, Recreated)},
	{onPear + "uid mismatch: the provided object specified uid " + uidA + ", and no existing object was found", pear(UIDPrecondition, Deleted)},
	{`Operation cannot be fulfilled on TokenRequest.authentication.k8s.io "sa": the UID in the token request (a) does not match the UID of the service account (b)`,
		Message{Type: UIDPrecondition, Variant: Recreated, Resource: "TokenRequest.authentication.k8s.io", Name: "sa"}},
	{`widgets.shop.example.com "pear" already exists`, pear(AlreadyExists, "")},
	{`object is being deleted: widgets.shop.example.com "pear" already exists`, pear(AlreadyExists, Deleting)},
	{`widgets.shop.example.com "pear" already exists, the server was not able to generate a unique name for the object`, pear(AlreadyExists, GeneratedName)},
	{`clusterroles.rbac.authorization.k8s.io "system:shop" already exists`, Message{Type: AlreadyExists, Resource: "clusterroles.rbac.authorization.k8s.io", Name: "system:shop"}},
	{`Apply failed with 1 conflict: conflict with "tuner" with subresource "scale" using apps/v1: .spec.replicas`,
		Message{Type: FieldOwnership, Owners: []Owner{{"tuner", "scale", []string{".spec.replicas"}}}}},
	{`Apply failed with 1 conflict: conflict with "old one" using v1: .data.a`,
		Message{Type: FieldOwnership, Owners: []Owner{{"old one", "", []string{".data.a"}}}}},
	{"Apply failed with 4 conflicts: conflicts with \"m\":\n- .spec.ports[port=443,protocol=\"TCP\"].name\n- .metadata.finalizers[=\"a.b/c\"]\n" +
		"conflicts with \"m\" using v1:\n- .spec.args[3]\n- .metadata.labels.app.kubernetes.io/name",
		Message{Type: FieldOwnership, Owners: []Owner{
			{"m", "", []string{`.spec.ports[port=443,protocol="TCP"].name`, `.metadata.finalizers[="a.b/c"]`}},
			{"m", "", []string{".spec.args[3]", ".metadata.labels.app.kubernetes.io/name"}}}}},
	{`widgets.shop.example.com "pear" is forbidden: unable to create new content in namespace orchard because it is being terminated`, pear(Other, NamespaceDeleting)},
	{`secrets is forbidden: unable to create new content in namespace orchard because it is being terminated`, Message{Type: Other, Variant: NamespaceDeleting, Resource: "secrets"}},
	{`widgets.shop.example.com "pear" is forbidden: create not allowed while custom resource definition is terminating`, pear(Other, DefinitionDeleting)},
	{`Widget.shop.example.com "pear" is invalid: [spec.size: Required value, metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted, found new finalizers []string{"a"}]`,
		Message{Type: Other, Variant: LateFinalizer, Resource: "Widget.shop.example.com", Name: "pear"}},
	{`The Pod "p" is invalid: metadata.uid: Invalid value: "` + uidA + `": field is immutable`, Message{Type: Other, Variant: Recreated, Resource: "Pod", Name: "p"}},
	{`error patching conditions: The condition "Ready" was modified by a different process and this caused a merge/ChangeCondition conflict`, Message{Type: Other, Variant: Condition}},
	{"the server reported a conflict (put widgets.shop.example.com pear)", pear(Other, "")},
	{`Operation cannot be fulfilled on namespaces "orchard": The system is ensuring all content is removed from this namespace.`,
		Message{Type: Other, Variant: Deleting, Resource: "namespaces", Name: "orchard"}},
	{`Operation cannot be fulfilled on pods/binding "p": pod p is already assigned to node "n"`, Message{Type: Other, Variant: Binding, Resource: "pods/binding", Name: "p"}},
	{`Operation cannot be fulfilled on serviceipallocations "": the provided resource version does not match`, Message{Type: Other, Variant: Allocator, Resource: "serviceipallocations"}},
}

func TestWordingsUnderAnyQuoting(t *testing.T) {
	quotings := map[string]func(string) string{
		"Go":   strconv.Quote,
		"JSON": func(s string) string { return toJSON(object{"msg": s}, "") },
		".NET": func(s string) string {
			return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\u0022`, "\n", `\r\n`).Replace(s) + `"`
		},
		"Python": func(s string) string {
			return "b'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`).Replace(s) + "'"
		},
		"CSV": func(s string) string { return `1,"` + strings.ReplaceAll(s, `"`, `""`) + `",x` },
	}
	var check func(text, path string, want Message, depth int)
	check = func(text, path string, want Message, depth int) {
		got := scanAll(t, []byte(text))
		if len(got) != 1 || !cmp.Equal(got[0].Message, want) {
			t.Fatalf("under%s got %+v, want %+v, from\n%s", path, got, want, text)
		}
		for name, quote := range quotings {
			if depth > 0 {
				check(quote(text), path+" "+name, want, depth-1)
			}
		}
	}
	for _, w := range wordings {
		check(w.text, "", w.want, 3)
		check("<td>"+html.EscapeString(w.text)+"</td>", " HTML", w.want, 0)
		check(strings.ReplaceAll(w.text, "\n", "#012"), " rsyslog", w.want, 0)
		check(strings.ReplaceAll(w.text, "\n", " "), " one line", w.want, 0)
		check(strings.ReplaceAll(w.text, " ", "\u00a0"), " no-break spaces", w.want, 0)
		deep := w.text
		for range 8 {
			deep = strconv.Quote(deep)
		}
		check(deep, " eight levels", w.want, 0)
	}
}

func TestPastedFragments(t *testing.T) {
	for text, want := range map[string]Message{
		`conflict with "m" using v1 at 2020-01-02T03:04:05Z: .data.a`: {Type: FieldOwnership, Owners: []Owner{{"m", "", []string{".data.a"}}}},
		modified:                                                                    {Type: StaleVersion},
		"the object has been modified":                                              {Type: StaleVersion},
		onPear + "the object has b...":                                              pear(StaleVersion, ""),
		strings.ToLower(onPear) + modified:                                          pear(StaleVersion, ""),
		strings.ReplaceAll(onPear, `"`, "") + modified:                              pear(StaleVersion, ""),
		"making it: config\nmaps \"a\" already exists":                              {Type: AlreadyExists, Resource: "configmaps", Name: "a"},
		"Operation cannot be fulfilled on pods: the object has been modified":       {Type: StaleVersion, Resource: "pods"},
		"Operation cannot be fulfilled on pods the object has been modified":        {Type: StaleVersion, Resource: "pods"},
		"Operation cannot be fulfilled on pods ...: the object has been modified":   {Type: StaleVersion, Resource: "pods"},
		"Operation cannot be fulfilled on [redacted]: the object has been modified": {Type: StaleVersion},
		"Operation cannot be fulfilled on deployments.apps":                         {Type: Other, Resource: "deployments.apps"},
		"The object has been modified, why?":                                        {Type: StaleVersion},
		"Apply failed with 1 conflict, what does it mean?":                          {Type: FieldOwnership},
		"error: Apply failed with 12 conflicts":                                     {Type: FieldOwnership},
		`not merged (no-base): it is unknown; the other writer was "ci"`:            {Type: StaleVersion, Refusal: `(no-base): it is unknown; the other writer was "ci"`},
		onPear + "St...": pear(Other, ""),
		`Operation cannot be fulfilled on widgets.shop.example.com “pear”: ` + modified: pear(StaleVersion, ""),
		`conflict with "manager": .status`:                                              {Type: FieldOwnership, Owners: []Owner{{Manager: "manager", Fields: []string{".status"}}}},
	} {
		if got := scanAll(t, []byte(text)); len(got) != 1 || !cmp.Equal(got[0].Message, want) {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func TestLookAlikesAreNotConflicts(t *testing.T) {
	for _, text := range []string{
		`ERROR:  database "shop" already exists`,
		`ERROR:  column "status" of relation "orders" already exists`,
		`Error: release "pear" already exists`,
		`file values.yaml "x" already exists`,
		`address "10.0.0.1" already exists`,
		`Volumes "data" already exists`,
		`fatal: a branch named 'main' already exists`,
		`Table 'shop.orders' already exists`,
		`BucketAlreadyExists: bucket "logs" already exists`,
		`Error 409: The resource 'projects/p/global/networks/n' already exists, alreadyExists`,
		`PreconditionFailed: the object has been modified since it was read`,
		`s3: the object has been modified`,
		`version conflict, current version [2] is different than the one provided [1]`,
		`port 80 is in conflict with "nginx": address in use`,
		`error: the branch 'a' is not merged (use -D)`,
		`{"msg":"Reconciler error","error":"cloud: Error 409: Conflict","stacktrace":"sigs.k8s.io/controller-runtime/pkg/internal"}`,
		`com.example.billing.ApiException: Conflict`,
		`io.kubernetes.client.openapi.ApiException: Not Found` + "\n\tat a.b.C.d(C.java:409) // no conflict",
		// A trace of requests would count each conflict a second time.
		`I0304 10:15:01.120034 1 trace.go:5] PUT https://api.example.com/api/v1/namespaces/a/pods/b 409 Conflict in 5 milliseconds`,
		`Apply failed with exit status 1`,
		`pods "p" is forbidden: User "u" cannot create resource "pods" in namespace "a"`,
		`Job.batch "j" is invalid: spec.template: Invalid value: "x": field is immutable`,
		`fmt.Errorf("unable to create new content in namespace %s because it is being terminated", ns)`,
		`order 7 cannot be fulfilled on time`,
		`fmt.Sprintf("Operation cannot be fulfilled on %s %q: %v", r, n, err)`,
		`Operation cannot be fulfilled on <resource> "<name>": reason`,
	} {
		if got := scanAll(t, []byte(text)); len(got) > 0 {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestRepeatedRecordsAreEachCounted(t *testing.T) {
	const times = 3000
	quoted := strconv.Quote(onPear + modified)
	for name, record := range map[string]string{
		"bare":                      onPear + modified,
		"indented":                  "    " + onPear + modified,
		"with a suffix":             "sync: " + onPear + modified + " (will retry)",
		"wrapped":                   strings.Join(fold("error: "+onPear+modified, 60), "\n"),
		"apply":                     "error: Apply failed with 2 conflicts: conflicts with \"m\":\n- .spec.a\n- .spec.b",
		"Go's log":                  "2026/03/04 10:15:01 " + onPear + modified,
		"Python's logging":          "ERROR:root:" + onPear + modified,
		"JSON without keys":         `{"e":` + quoted + `}`,
		"Status":                    `{"kind":"Status","message":` + quoted + `}`,
		"Java trace":                "a.b.ClientException: " + onPear + modified + "\n\tat a.b.C.d(C.java:1)\nCaused by: a.b.ClientException: " + onPear + modified + "\n\t... 9 more",
		"Python trace":              "Traceback (most recent call last):\n  File \"a.py\", line 1\nApiException: (409)\nReason: Conflict\nHTTP response body: " + quoted,
		"journald's multi-line":     "Mar 04 10:15:01 n op[8]: Apply failed with 2 conflicts: conflicts with \"m\":\n          - .spec.a\n          - .spec.b",
		"slf4j's simple logger":     "[main] ERROR a.b.C - " + onPear + modified + "\na.b.ClientException: " + onPear + modified + "\n\tat a.b.C.d(C.java:1)",
		"an unknown prefix":         "<7> a.b.ClientException: " + onPear + modified + "\n<7> \tat a.b.C.d(C.java:1)\n<7> Caused by: " + onPear + modified,
		"Docker without line feeds": toJSON(object{"log": "E0304 10:15:01.120034 1 a.go:1] " + onPear + modified, "stream": "stderr"}, ""),
		"no-break spaces":           strings.ReplaceAll("E0304 10:15:01.120034 1 a.go:1] "+onPear+modified, " ", "\u00a0"),
		"a status without a body":   "io.kubernetes.client.openapi.ApiException: Conflict\n\tat a.b.C.d(C.java:1)",
		"a Status with causes":      `{"kind":"Status","message":"Pod \"p\" is invalid: no new finalizers can be added","details":{"causes":[{"message":"no new finalizers can be added"}]}}`,
		"in a box":                  "│ shop-7d9f-x2 E0304 10:15:01.120034 1 a.go:1] " + onPear + modified + "   │",
		"go test":                   "    widget_test.go:12: " + onPear + modified,
		"Event row":                 "  Warning  Failed  4s  widget  " + onPear + modified,
	} {
		t.Run(name, func(t *testing.T) {
			got := scanAll(t, []byte(strings.Repeat(record+"\n", times)))
			if len(got) != times {
				t.Errorf("got %d conflicts, want %d", len(got), times)
			}
		})
	}
}

func TestOneRecordCanHoldSeveralConflicts(t *testing.T) {
	both := fmt.Sprintf(`[%s, configmaps "a" already exists, configmaps "b" already exists]`, onPear+modified)
	got := answers(scanAll(t, []byte(toJSON(object{"error": both, "errorVerbose": both}, ""))))
	want := []answer{
		{"widgets.shop.example.com", "pear", StaleVersion, []string{}, []string{}},
		{"configmaps", "a", AlreadyExists, []string{}, []string{}},
		{"configmaps", "b", AlreadyExists, []string{}, []string{}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOnlyAMissingUIDMeansDeleted(t *testing.T) {
	for rest, want := range map[string]Variant{
		"":                             Deleted,
		` " controller="widget"`:       Deleted,
		" (will retry)":                Deleted,
		" \n2026-03-04 next":           Deleted,
		" \n   " + uidB:                Recreated,
		" 22222222-\n   " + uidB[9:]:   Recreated,
		" \n   22222222-\n" + uidB[9:]: Recreated,
		" 2222...":                     Recreated,
		" ...":                         "",
		"…":                            "",
	} {
		got := scanAll(t, []byte(onPear+storage+"Precondition failed: UID in precondition: "+uidA+", UID in object meta:"+rest))
		if len(got) != 1 || !cmp.Equal(got[0].Message, pear(UIDPrecondition, want)) {
			t.Errorf("before %q: got %+v, want %q", rest, got, want)
		}
	}
}

func TestAClientsStatusWithoutABody(t *testing.T) {
	const url = "https://api.example.com/apis/apps/v1/namespaces/orchard/deployments/pear"
	pear := Object{"deployments.apps", "orchard", "pear"}
	for text, want := range map[string]Object{
		"io.kubernetes.client.openapi.ApiException: Conflict":                                                                                          {},
		"io.kubernetes.client.openapi.ApiException: Message: \nHTTP response code: 409":                                                                {},
		"kubernetes.client.exceptions.ApiException: (409)":                                                                                             {},
		"(409)\nReason: Conflict":                                                                                                                      {},
		"k8s.Autorest.HttpOperationException: Operation returned an invalid status code 'Conflict'":                                                    {},
		"HttpError: failed\n  at f (/app/@kubernetes/client-node/api.js:1) {\n  statusCode: 409":                                                       {},
		"Error from server (Conflict)":                                                                                                                 {},
		"io.fabric8.kubernetes.client.KubernetesClientException: PUT at: " + url + ". Message: Conflict.":                                              pear,
		"Client error: `PUT " + url + "` resulted in a `409 Conflict` response:\n{\"message\":\"Operation cannot be fulfilled on deplo (truncated...)": pear,
		"ClientResponseError: 409, message='Conflict', url='" + url + "'":                                                                              pear,
	} {
		if got := scanAll(t, []byte(text)); len(got) != 1 || got[0].Type != Other || got[0].Object != want {
			t.Errorf("%s: got %+v, want one about %+v", text, got, want)
		}
	}
}
