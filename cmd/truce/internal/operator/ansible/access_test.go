//go:build unix

package ansible

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/wire"
	"github.com/truce-k8s/truce/trucetest"
)

const mapsPath = "/api/v1/~/configmaps"

func TestReadsAreCachedAndShowTheRunsWrites(t *testing.T) {
	r := newRig(t)
	r.startPuppets("watchDependentResources: false, blacklist: [{group: '', version: v1, kind: Secret}]")
	r.add("a", nil)
	p := r.next("a")
	p.warm(mapsPath)
	r.Events("configmaps").Hold()
	for name, color := range map[string]string{"x": "red", "y": "blue", "z": "red"} {
		p.send(http.MethodPost, mapsPath, configMap(name, color))
	}
	p.patch(mapsPath+"/y", mergePatch, `{"metadata":{"labels":{"color":"green"}}}`)
	r.ResetRequests()
	got := p.send(http.MethodGet, mapsPath+"/y", "")
	same(t, "get", got.GetLabels()["color"], "green")
	for query, want := range map[string][]string{
		"":                            {"x", "y", "z"},
		"?labelSelector=color%3Dred":  {"x", "z"},
		"?labelSelector=color%3Dblue": {},
		"?labelSelector=color+notin+(green)&fieldSelector=metadata.name!%3Dx": {"z"},
	} {
		same(t, "list"+query, p.send(http.MethodGet, mapsPath+query, "").names(), want)
	}
	r.AtMost(0, trucetest.Match{Verbs: trucetest.Reads})

	p.send(http.MethodDelete, mapsPath+"/z", "")
	same(t, "get after delete", p.send(http.MethodGet, mapsPath+"/z", "").code, http.StatusNotFound)
	same(t, "list after delete", p.send(http.MethodGet, mapsPath, "").names(), []string{"x", "y"})
	r.Create(r.named(configMaps, "theirs"))
	same(t, "a miss", p.send(http.MethodGet, mapsPath+"/theirs", "").code, http.StatusOK)

	for _, c := range []struct{ path, header, value, kind string }{
		{mapsPath + "?limit=1", "Accept", "*/*", "ConfigMapList"},
		{mapsPath + "?resourceVersion=0", "Accept", "*/*", "ConfigMapList"},
		{mapsPath + "?fieldSelector=data.a%3Db", "Accept", "*/*", "Status"},
		{mapsPath + "?labelSelector=%3D%3D%3D", "Accept", "*/*", "Status"},
		{mapsPath + "/x/status", "Accept", "*/*", "Status"},
		{mapsPath, "Accept", "application/json;as=Table;v=v1;g=meta.k8s.io,application/json", "Table"},
		{mapsPath + "/x", "Accept", "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io", "PartialObjectMetadata"},
		{mapsPath + "/x", "Impersonate-User", "nobody", "Status"},
		{"/api/v1/configmaps", "Accept", "*/*", "ConfigMapList"},
		{"/api/v1/~/secrets", "Accept", "*/*", "SecretList"},
		{"/api/v1/~/nothings", "Accept", "*/*", "Status"},
	} {
		if got := p.send(http.MethodGet, c.path, "", c.header, c.value); got.cached || got.GetKind() != c.kind {
			t.Errorf("%s with %s: got a %s, cached: %t; want the server's %s", c.path, c.value, got.GetKind(), got.cached, c.kind)
		}
	}
	r.AtMost(0, trucetest.Match{Verbs: trucetest.Watch, Resource: "secrets"})
}

func TestEachRunOwnsWhatItCreates(t *testing.T) {
	r := newRig(t)
	r.startPuppets("ownAppliedObjects: true")
	r.add("a", nil)
	r.add("b", nil)
	a, b := r.next("a"), r.next("b")
	owners := func(name string) []string { return ownersOf(r.get(configMaps, name)) }
	apply := func(p *puppet, name, color string) reply {
		return p.patch(mapsPath+"/"+name+"?fieldManager=role&force=true", applyPatch, configMap(name, color))
	}

	a.send(http.MethodPost, mapsPath, configMap("posted", "red"))
	b.send(http.MethodPost, mapsPath, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yaml}", "Content-Type", "application/yaml")
	same(t, "owners by POST", [][]string{owners("posted"), owners("yaml")}, [][]string{{"a"}, {"b"}})
	same(t, "controller", r.get(configMaps, "posted").GetOwnerReferences()[0].Controller, nil)
	same(t, "a body that is no object", a.send(http.MethodPost, mapsPath, "[").code, http.StatusBadRequest)

	a.warm(mapsPath)
	r.Events("configmaps").Hold()
	for i, p := range []*puppet{a, a, b, a} {
		apply(p, "applied", "red")
		same(t, "owners by apply", owners("applied"), []string{"a", "b"}[:1+i/2])
	}
	r.Create(r.named(configMaps, "shared"))
	apply(a, "shared", "red")
	same(t, "owners of what was there", owners("shared"), nil)

	r.Before(trucetest.Match{Verbs: trucetest.Patch, Name: "raced"}, func() error { return r.Client.Create(t.Context(), r.named(configMaps, "raced")) })
	apply(a, "raced", "red")
	same(t, "owners of what another created first", owners("raced"), nil)
	must(t, r.Client.Delete(t.Context(), r.named(configMaps, "shared")))
	same(t, "code", apply(b, "shared", "blue").code, http.StatusCreated)
	same(t, "owners of what the cache still showed", owners("shared"), []string{"b"})

	want := map[string]string{operator.OwnerAnnotation: r.Namespace + "/a", operator.OwnerTypeAnnotation: "Shop.test.example.com"}
	elsewhere := a.send(http.MethodPost, "/api/v1/namespaces/"+r.NewNamespace()+"/configmaps", configMap("far", "red"))
	global := a.send(http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/clusterroles", `{"metadata":{"generateName":"shop-"}}`)
	for _, got := range []reply{elsewhere, global} {
		same(t, "annotations", got.GetAnnotations(), want)
		same(t, "references", ownersOf(&got.untyped), nil)
	}
	review := a.send(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", `{"spec":{"resourceAttributes":{"verb":"get"}}}`)
	same(t, "a review", review.code, http.StatusCreated)

	a.finish(succeeds)
	r.await("a", "Successful=True")
	same(t, "a token after its run", a.send(http.MethodGet, mapsPath, "").code, http.StatusUnauthorized)
	same(t, "the other's token", b.send(http.MethodGet, mapsPath, "").code, http.StatusOK)
}

func TestAnApplyNeverAdoptsEvenForAMoment(t *testing.T) {
	r := newRig(t)
	r.startPuppets("ownAppliedObjects: true")
	r.add("a", nil)
	p := r.next("a")
	p.warm(mapsPath)
	r.Events("configmaps").Hold()
	apply := func(name string) reply {
		return p.patch(mapsPath+"/"+name+"?fieldManager=role", applyPatch, configMap(name, "red"))
	}
	p.patch(mapsPath+"/replaced?fieldManager=role", applyPatch, configMap("replaced", "blue"))
	must(t, r.Client.Delete(t.Context(), r.named(configMaps, "replaced")))
	for _, name := range []string{"raced", "replaced"} {
		r.Before(trucetest.Match{Verbs: trucetest.Patch, Name: name}, func() error { return r.Client.Create(t.Context(), r.named(configMaps, name)) })
		r.ResetRequests()
		got := apply(name)
		same(t, name+": code and owners", fmt.Sprint(got.code, ownersOf(&got.untyped)), "200 []")
		stored := slices.DeleteFunc(r.Requests(trucetest.Match{Verbs: trucetest.Patch}), func(line string) bool { return !strings.HasSuffix(line, ": 200") })
		same(t, name+": applies that were stored", len(stored), 1)
	}
}

func TestAnApplyGivesNoOwnerToWhatHoldsData(t *testing.T) {
	r := newRig(t)
	r.startPuppets("ownAppliedObjects: true")
	r.add("a", nil)
	p := r.next("a")
	const claim = `"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}`
	name := r.Namespace + "-data"
	apply := func(collection, apiVersion, kind, name, fields string) reply {
		return p.patch(collection+"/"+name+"?fieldManager=role", applyPatch, fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q},%s}`, apiVersion, kind, name, fields))
	}
	for _, got := range []reply{
		apply("/api/v1/~/persistentvolumeclaims", "v1", "PersistentVolumeClaim", name, claim),
		apply("/api/v1/persistentvolumes", "v1", "PersistentVolume", name, `"spec":{"accessModes":["ReadWriteOnce"],"capacity":{"storage":"1Gi"},"hostPath":{"path":"/data"}}`),
		apply("/api/v1/namespaces", "v1", "Namespace", name, `"spec":{}`),
		apply("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills."+name+".example.com",
			`"spec":{"group":"`+name+`.example.com","scope":"Cluster","names":{"kind":"Till","plural":"tills"},"versions":[{"name":"v1","storage":true,"served":false,"schema":{"openAPIV3Schema":{"type":"object"}}}]}`),
	} {
		same(t, got.GetKind(), fmt.Sprint(got.code, ownersOf(&got.untyped), got.GetAnnotations()), "201 [] map[]")
	}
}

func TestAnApplyGivesNoOwnerUnlessTheWatchAsks(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	cr := r.add("a", nil)
	p := r.next("a")
	apply := func(body string) string {
		got := p.patch(mapsPath+"/x?fieldManager=role", applyPatch, body)
		return fmt.Sprint(got.code, ownersOf(&got.untyped))
	}
	same(t, "a new object", apply(configMap("x", "red")), "201 []")
	// Earlier releases added this reference unasked.
	same(t, "with a reference", apply(fmt.Sprintf(
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"x","ownerReferences":[{"apiVersion":"test.example.com/v1","kind":"Shop","name":"a","uid":%q}]}}`, cr.GetUID())), "200 [a]")
	same(t, "the next apply", apply(configMap("x", "red")), "200 []")
}

func TestALockedWriteGetsItsConflict(t *testing.T) {
	r := newRig(t)
	r.startPuppets("selector: {matchExpressions: [{key: foreign, operator: DoesNotExist}]}")
	other, booth := r.named(shops, "other"), r.named(noMessages, "a")
	other.SetLabels(map[string]string{"foreign": "yes"})
	r.Create(other)
	r.Create(booth)
	own := r.add("a", nil)
	p := r.next("a")
	for i, c := range []struct {
		obj                       *untyped
		method, path, contentType string
		want                      int
	}{
		{own, http.MethodPatch, "shops/a/status", mergePatch, http.StatusOK},
		{own, http.MethodPut, "shops/a/status", "application/json", http.StatusConflict},
		{own, http.MethodPatch, "shops/a", mergePatch, http.StatusConflict},
		{other, http.MethodPatch, "shops/other/status", mergePatch, http.StatusConflict},
		{other, http.MethodPut, "shops/other/status", "application/json", http.StatusConflict},
		{booth, http.MethodPatch, "booths/a/status", mergePatch, http.StatusConflict},
	} {
		path := "/apis/test.example.com/v1/~/" + c.path
		read := p.send(http.MethodGet, path+"?resourceVersion="+r.get(c.obj.GroupVersionKind(), c.obj.GetName()).GetResourceVersion(), "")
		r.edit(c.obj, fmt.Sprint(i), "metadata", "annotations", "rival")
		status, _ := read.Object["status"].(values)
		conditions, _ := status["conditions"].([]any)
		must(t, unstructured.SetNestedSlice(read.Object, append(conditions, values{"type": fmt.Sprint("Step", i), "status": "True"}), "status", "conditions"))
		body, err := read.MarshalJSON()
		must(t, err)
		same(t, c.method+" "+c.path, p.send(c.method, path, string(body), "Content-Type", c.contentType).code, c.want)
	}
}

func TestAPatchIsSentAgainUnlessAllOfItIsStored(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	for path, c := range map[string]struct{ whole, partly string }{
		"/apis/test.example.com/v1/~/booths": {`"metadata":{"labels":{"a":"b","gone":null}}`, `"metadata":{"labels":{"a":"b"},"unknown":1}`},
		"/api/v1/~/secrets":                  {`"stringData":{"a":"b"}`, `"stringData":{"a":"b"},"unknown":1`},
		"/api/v1/~/serviceaccounts":          {`"secrets":[{"name":"a"},{"name":"b"}]`, `"secrets":[{"name":"a"},{"name":"b","unknown":1}]`},
	} {
		p.warm(path)
		kind := p.send(http.MethodGet, path, "")
		p.send(http.MethodPost, path, fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":"x"}}`, kind.GetAPIVersion(), strings.TrimSuffix(kind.GetKind(), "List")))
		for fields, skipped := range map[string]bool{c.whole: true, c.partly: false} {
			same(t, "the code for "+fields, p.patch(path+"/x", mergePatch, "{"+fields+"}").code, http.StatusOK)
			same(t, "the cache answers a repetition of "+fields, p.patch(path+"/x", mergePatch, "{"+fields+"}").cached, skipped)
		}
	}
}

func TestDependentsRunTheirOwnerAndIdleRunsAreCheap(t *testing.T) {
	r := newRig(t)
	r.startPuppets("watchAnnotationsChanges: true, watchClusterScopedResources: true, ownAppliedObjects: true")
	cr := r.add("a", nil)
	const service = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"web"},"spec":{"clusterIP":"None"}}`
	role := func() {
		t.Helper()
		p := r.next("a")
		p.warm("/api/v1/~/services")
		p.warm(mapsPath)
		p.patch("/api/v1/~/services/web?fieldManager=role", applyPatch, service)
		if p.send(http.MethodGet, mapsPath+"/x", "").code == http.StatusNotFound {
			p.send(http.MethodPost, mapsPath, configMap("x", "red"))
		}
		p.patch(mapsPath+"/x", "application/strategic-merge-patch+json", configMap("x", "red"))
		p.finish(succeeds)
	}
	settle := func() {
		t.Helper()
		r.await("a", "Running=True/Successful")
		r.idle("a")
	}
	role()
	settle()

	r.edit(cr, "1", "metadata", "annotations", "again")
	role()
	settle()
	r.ResetRequests()
	r.edit(cr, "2", "metadata", "annotations", "again")
	role()
	settle()
	same(t, "an idle run", r.Requests(trucetest.Match{}), []string{"patch shops/status a: 200", "patch shops/status a: 200"})

	web := r.named(corev1.SchemeGroupVersion.WithKind("Service"), "web")
	must(t, trucetest.EditStatus(r.Env, web, func(web *untyped) {
		web.Object["status"] = values{"conditions": []any{values{"type": "Up", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}}}
	}))
	r.idle("a")

	r.edit(r.named(configMaps, "x"), "blue", "metadata", "labels", "color")
	role()
	same(t, "after drift", r.get(configMaps, "x").GetLabels()["color"], "red")
	role() // The repair is an update too.
	settle()
	must(t, r.Client.Delete(t.Context(), web))
	p := r.next("a")
	global := p.send(http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/clusterroles", `{"metadata":{"generateName":"shop-"}}`)
	p.warm("/apis/rbac.authorization.k8s.io/v1/clusterroles")
	p.finish(succeeds)
	settle()
	must(t, r.Client.Delete(t.Context(), &global.untyped))
	r.next("a")
	r.NoErrors()
}

func TestARepeatedPatchThatStoresStatusIsSent(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	const (
		path  = "/apis/test.example.com/v1/~/stalls"
		stall = `{"apiVersion":"test.example.com/v1","kind":"Stall","metadata":{"name":"x"}`
	)
	p.warm(path)
	p.send(http.MethodPost, path, stall+"}")
	r.Events("stalls").Hold()
	for contentType, query := range map[string]string{mergePatch: "", applyPatch: "?fieldManager=role&force=true"} {
		patch := func(fields string) reply { return p.patch(path+"/x"+query, contentType, stall+","+fields+"}") }
		patch(`"spec":{"size":1}`)
		same(t, "the cache answers a repeated patch of spec", patch(`"spec":{"size":1}`).cached, true)

		patch(`"status":{"phase":"open"}`)
		r.edit(r.named(stalls, "x"), "closed", "status", "phase")
		patch(`"status":{"phase":"open"}`)
		same(t, "the phase after "+contentType, operator.StatusOf(r.get(stalls, "x")).Fields["phase"], any("open"))
	}
}

func TestAnOwnersNameIsNoPath(t *testing.T) {
	r := newRig(t)
	r.core.Workers = 1
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	p.warm(mapsPath)
	owned := p.send(http.MethodPost, mapsPath, configMap("owned", "red"))
	p.finish(succeeds)
	r.await("a", "Successful=True")

	bystander := writeFile(t, filepath.Join(r.options.runnerDir, "bystander"), "")
	stray := r.named(configMaps, "stray")
	stray.SetAnnotations(map[string]string{operator.OwnerAnnotation: r.Namespace + "/../../../../bystander", operator.OwnerTypeAnnotation: "Shop.test.example.com"})
	r.Create(stray)
	must(t, r.Client.Delete(t.Context(), stray))
	must(t, r.Client.Delete(t.Context(), &owned.untyped))
	r.next("a") // The one worker has dealt with the earlier deletion.
	_, err := os.Stat(bystander)
	must(t, err)
}

func TestAKindThatMayNotBeWatchedIsReadFromTheServer(t *testing.T) {
	r := newRig(t)
	r.Env = r.AsRole(
		rbacv1.PolicyRule{APIGroups: []string{shops.Group}, Resources: []string{"shops", "shops/status"}, Verbs: []string{"get", "list", "watch", "update"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "create"}},
	)
	r.options.injectOwner = false
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	p.send(http.MethodPost, mapsPath, configMap("x", "red"))
	got := p.send(http.MethodGet, mapsPath+"/x", "")
	same(t, "get", []any{got.code, got.cached, ownersOf(&got.untyped)}, []any{http.StatusOK, false, []string(nil)})
	same(t, "list", p.send(http.MethodGet, mapsPath, "").code, http.StatusForbidden)
	r.AtMost(0, trucetest.Match{Verbs: trucetest.Watch, Resource: "configmaps"})
}

func TestSecretsStayOutOfStatusEventsAndLogs(t *testing.T) {
	r := newRig(t)
	r.startPuppets("vars: {db: {password: from-the-watch}}")
	secret := &corev1.Secret{StringData: map[string]string{"key": "read-from-the-cluster", "pin": "7&<\\", "pem": "the first line of a key\nthe second line of a key\n"}}
	secret.Name = "theirs"
	r.Create(secret)
	r.add("a", nil)
	p := r.next("a")
	p.send(http.MethodGet, "/api/v1/~/secrets", "")
	p.send(http.MethodPost, "/api/v1/~/secrets", `{"metadata":{"name":"NOT VALID"},"stringData":{"key":"made-by-the-role"}}`)
	p.send(http.MethodPost, mapsPath, `{"metadata":{"name":"NOT VALID"},"data":{"a":"{kind: Secret, stringData: {a: in-a-text}}"}}`)
	token := regexp.MustCompile(`token: (\S+)`).FindStringSubmatch(p.read("kubeconfig"))[1]
	p.finish(fails("Log in", "read-from-the-cluster, bWFkZS1ieS10aGUtcm9sZQ== and "+token+" fail at [the second line of a key] "+`7\\u0026\\u003c\\\\ from-the-watch in-a-text`))
	const want = "TASK [Log in]: (hidden), (hidden) and (hidden) fail at [(hidden)] (hidden) (hidden) (hidden)"
	same(t, "Event", r.warning("a"), want)
	same(t, "status", r.status("a").Condition(failureType)["message"], any(want))
	same(t, "log", r.logged("read-from")+r.logged(token), "")
}

func TestSecretsFromAWatchAreHidden(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	secret := &corev1.Secret{StringData: map[string]string{"key": "seen-in-a-watch"}}
	secret.Name = "theirs"
	r.Create(secret)
	r.add("a", nil)
	p := r.next("a")
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.host+"/api/v1/namespaces/"+r.Namespace+"/secrets?watch=True", nil)
	must(t, err)
	resp, err := p.client.Do(req)
	must(t, err)
	defer resp.Body.Close()
	_, err = bufio.NewReader(resp.Body).ReadString('\n')
	must(t, err)
	p.finish(fails("Log in", "seen-in-a-watch is refused"))
	same(t, "Event", r.warning("a"), "TASK [Log in]: (hidden) is refused")
}

func TestSecretsFromALongListAreHidden(t *testing.T) {
	list := `{"apiVersion":"v1","kind":"SecretList","items":[{"metadata":{"name":"a"},"stringData":{"key":"in-a-long-list"}}]` +
		strings.Repeat(" ", proxy.MaxResponse) + "}"
	a := &access{secrets: &redact.Secrets{}}
	req := &proxy.Request{HTTP: &http.Request{}}
	req.Verb, req.Resource = wire.List, corev1.SchemeGroupVersion.WithResource("secrets")
	resp, err := a.learnSecrets(req, func(*proxy.Request) (*http.Response, error) {
		return proxy.Respond(http.StatusOK, "application/json", []byte(list)), nil
	})
	must(t, err)
	defer resp.Body.Close()
	passed, err := io.ReadAll(resp.Body)
	must(t, err)
	same(t, "the run gets the whole list", string(passed) == list, true)
	same(t, "a message", a.secrets.Hide("in-a-long-list is refused"), "(hidden) is refused")
}

func TestWordsOfATasksNameAreNotHidden(t *testing.T) {
	r := newRig(t)
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	p.send(http.MethodPost, "/api/v1/~/secrets", `{"metadata":{"name":"db"},"stringData":{"type":"managed","password":"postgres"}}`)
	p.finish(strings.Replace(fails("Ask the postgres pod for postgres", "managed postgresql refuses postgres"), `"task":`, `"template":"Ask the postgres pod for {{ it }}","task":`, 1))
	same(t, "Event", r.warning("a"), "TASK [Ask the postgres pod for (hidden)]: managed postgresql refuses (hidden)")
	if got := r.logged(`"task"=`); !strings.Contains(got, `"Ask the postgres pod for (hidden)"`) {
		t.Errorf("the log has %s", got)
	}
}

func TestAccessWithoutATokenIsAChoice(t *testing.T) {
	r := newRig(t)
	r.options.tokenless, r.options.proxyPort = true, 0
	r.startPuppets("")
	r.add("a", nil)
	p := r.next("a")
	p.warm(mapsPath)
	r.Events("configmaps").Hold()
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(r.logged("without a token"))
	sidecar := &puppet{rig: r, host: "http://" + address, client: &http.Client{}}
	made := sidecar.send(http.MethodPost, mapsPath, configMap("x", "red"))
	same(t, "a sidecar's create", fmt.Sprint(made.code, ownersOf(&made.untyped)), "201 []")
	same(t, "the playbook's list", p.send(http.MethodGet, mapsPath, "").names(), []string{"x"})
	if !strings.HasPrefix(p.host, "https://127.0.0.1:") {
		t.Errorf("the playbook's proxy is at %s", p.host)
	}
}
