package helm

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

// life cuts a process off at a write, which is stored though the process never learns so.
type life struct {
	// made are the writes of this process and earlier ones. Repeating one is no step.
	made map[string]bool
	died chan struct{}

	mu    sync.Mutex
	steps int
}

type mortal struct {
	http.RoundTripper
	*life
}

func (m mortal) RoundTrip(request *http.Request) (*http.Response, error) {
	dead := errors.New("the process is dead")
	if request.Method == http.MethodGet || strings.HasSuffix(request.URL.Path, "/events") {
		return m.RoundTripper.RoundTrip(request)
	}
	body, err := request.GetBody()
	if err != nil {
		return nil, err
	}
	data, _ := io.ReadAll(body)
	write := request.Method + request.URL.RequestURI() + string(data)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.steps == 0 {
		return nil, dead
	}
	response, err := m.RoundTripper.RoundTrip(request)
	if err != nil || m.made[write] || request.URL.Query().Has("dryRun") {
		return response, err
	}
	m.made[write] = true
	if m.steps--; m.steps > 0 {
		return response, nil
	}
	close(m.died)
	return nil, errors.Join(dead, response.Body.Close())
}

// survivor is a site whose operator is killed after a number of writes.
type survivor struct {
	*site
	far string

	mu sync.Mutex
	// ran counts the creations of each hook.
	ran map[string]int
}

var killChart = plus(randomChart, plus(farChart, files{
	"templates/named.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Values.name }}", namespace: "{{ .Values.far }}"}}`,
	"templates/service.yaml": badService,
	"templates/hooks.yaml": `
{{- range list "pre-install" "post-install" "pre-upgrade" "post-upgrade" "pre-delete" "post-delete" }}
---
apiVersion: v1
kind: {{ $.Values.hook }}
metadata:
  name: {{ . }}
  namespace: {{ $.Values.far }}
  annotations:
    helm.sh/hook: {{ . }}
    {{- if hasPrefix "pre" . }}
    helm.sh/hook-delete-policy: hook-succeeded
    {{- end }}
{{- if eq $.Values.hook "Pod" }}
spec: {containers: [{name: main, image: "task:1"}]}
{{- end }}
{{- end }}`,
}))

func newSurvivor(t *testing.T) *survivor {
	s := &survivor{site: newSite(t, killChart), ran: map[string]int{}}
	s.far = s.NewNamespace()
	pods := &unstructured.UnstructuredList{}
	pods.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: "PodList"})
	w, err := s.Client.Watch(t.Context(), pods, &client.ListOptions{Namespace: s.far, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	must(t, err)
	env := s.Env
	go func() { // The kubelet.
		for event := range w.ResultChan() {
			if pod, ok := event.Object.(*untyped); ok && event.Type == "ADDED" {
				s.mu.Lock()
				s.ran[pod.GetName()]++
				s.mu.Unlock()
				// It fails if the Pod has been deleted, which the test's own checks judge.
				_ = trucetest.EditStatus(env, pod, func(pod *untyped) { pod.Object["status"] = values{"phase": "Succeeded"} })
			}
		}
	}()
	return s
}

// killAfter runs an operator until it has taken that many steps.
func (s *survivor) killAfter(steps int, made map[string]bool) {
	s.t.Helper()
	l := &life{made: made, died: make(chan struct{}), steps: steps}
	cfg := rest.CopyConfig(s.Config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return mortal{next, l} })
	s.startWith(cfg)
	defer s.Stop()
	select {
	case <-l.died:
	case <-time.After(s.Timeout):
		s.t.Fatalf("the operator does nothing more; the revisions are %q", s.revisions())
	}
}

// stumble runs one operator after another, each killed at its first step, until done.
func (s *survivor) stumble(done func() bool) {
	s.t.Helper()
	made := map[string]bool{}
	for !done() {
		if s.killAfter(1, made); len(made) > 50 {
			s.t.Fatalf("no end after %d steps; the revisions are %q", len(made), s.revisions())
		}
	}
	s.t.Logf("killed %d times", len(made))
}

func (s *survivor) reports(revision string) func() bool {
	return func() bool { return field(s.stored(), "status.deployedRelease.revision") == revision }
}

func TestKilledAtEveryStepItStillFinishes(t *testing.T) {
	t.Parallel()
	s := newSurvivor(t)
	spec := func(name string, port int64) values {
		return values{"far": s.far, "hook": "Pod", "name": name, "port": port}
	}
	s.create(spec("first", 0))
	s.stumble(s.reports("1"))
	equal(t, "hooks run", s.hooksRun(), map[string]int{"pre-install": 1, "post-install": 1})
	equal(t, "after the install", s.remains(), []string{"far", "first", "post-install", "role", "web", "web.v1"})

	s.setSpec(spec("second", 0))
	s.stumble(s.reports("2"))
	s.wantRevisions("1 superseded", "2 deployed")
	equal(t, "hooks run", s.hooksRun(), map[string]int{"pre-upgrade": 1, "post-upgrade": 1})
	upgraded := []string{"far", "post-install", "post-upgrade", "role", "second", "web", "web.v1", "web.v2"}
	equal(t, "after the upgrade", s.remains(), upgraded)

	password := field(s.find(secretKind, "web"), "data")
	s.setSpec(spec("third", 99999))
	s.stumble(func() bool { return slices.Contains(s.revisions(), "3 failed") })
	equal(t, "hooks run", s.hooksRun(), map[string]int{"pre-upgrade": 1})
	equal(t, "after the rollback", s.remains(), append(upgraded, "web.v3"))
	equal(t, "the password", field(s.find(secretKind, "web"), "data"), password)

	must(t, s.Client.Delete(t.Context(), s.cr))
	s.stumble(func() bool { return s.stored() == nil })
	equal(t, "hooks run", s.hooksRun(), map[string]int{"pre-delete": 1, "post-delete": 1})
	equal(t, "after the uninstall", s.remains(), nil)
}

// No garbage collector runs here, so whatever goes, the operator has deleted.
func TestDeletedWhileTheOperatorIsDeadLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for revision, name := range (files{"1": "in an install", "2": "in an upgrade"}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSurvivor(t)
			blank := s.cr
			s.start()
			for steps, finished := 1, false; !finished; steps++ {
				s.cr = blank.DeepCopy()
				if revision == "1" {
					s.Stop()
				}
				s.create(values{"far": s.far, "hook": "ConfigMap", "name": "first"})
				if revision == "2" {
					s.awaitRevision(1)
					s.Stop()
					s.setSpec(values{"far": s.far, "hook": "ConfigMap", "name": "second"})
				}
				s.killAfter(steps, map[string]bool{})
				finished = s.reports(revision)()
				must(t, s.Client.Delete(t.Context(), s.cr))
				s.start()
				s.awaitGone(s.cr.GroupVersionKind(), "web")
				equal(t, fmt.Sprintf("left after a kill at step %d", steps), s.remains(), nil)
			}
		})
	}
}

// remains lists what is in the cluster besides the resource.
func (s *survivor) remains() []string {
	var names []string
	for _, kind := range []string{"ConfigMap", "Secret", "Pod", "ServiceAccount", "Service"} {
		for _, namespace := range []string{s.Namespace, s.far} {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: kind + "List"})
			must(s.t, s.Client.List(s.t.Context(), list, client.InNamespace(namespace)))
			for _, item := range list.Items {
				names = append(names, strings.TrimPrefix(item.GetName(), "sh.helm.release.v1."))
			}
		}
	}
	if s.find(clusterRoles, s.Namespace) != nil {
		names = append(names, "role")
	}
	slices.Sort(names)
	return names
}

func (s *survivor) hooksRun() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	ran := s.ran
	s.ran = map[string]int{}
	return ran
}
