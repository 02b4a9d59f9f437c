package helm

import (
	"net/http"
	"testing"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

const firstRevision = "sh.helm.release.v1.web.v1"

// Every stored release holds this digest: another way to make it would upgrade them all.
func TestTheDigestOfInputsIsStable(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"values.yaml": "a: b"}, "overrideValues: {tag: v2}")
	s.install(values{"size": int64(2), "host": "a<b"})
	// chart=$(printf '10:Chart.yaml43:{apiVersion: v2, name: web, version: 1.0.0}11:values.yaml4:a: b' | sha256sum | cut -c-64)
	// printf '64:%s39:%s' $chart '{"host":"a\u003cb","size":2,"tag":"v2"}' | sha256sum
	equal(t, "the digest", s.find(secretKind, firstRevision).GetAnnotations()["truce-k8s.github.io/inputs"], "fa005ff9f75d3c41775f7a73c8aefeff5032b26045efe6d20b82820367b7edcf")
}

func TestWhatAnotherVersionHasStoredIsTolerated(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	// stallAt stops the operator where a request fails, and gives its record what this version does not know.
	stallAt := func(m trucetest.Match, start func()) {
		m.Times = trucetest.Forever
		outage := s.FailRequest(m, http.StatusServiceUnavailable)
		start()
		s.awaitCondition(releaseFailed, "True")
		s.Stop()
		outage.Remove()
		s.edit(s.find(secretKind, firstRevision), func(secret *untyped) {
			secret.SetAnnotations(with(secret.GetAnnotations(), files{stepAnnotation: "rehearsal", operator.Prefix + "later": "kept"}))
			secret.Object["data"].(values)["later"] = "a2VwdA=="
		})
		s.start()
	}

	stallAt(trucetest.Match{Verbs: trucetest.Patch, Resource: "configmaps"}, func() {
		// The hook tells a finished install from objects that the repair of drift has made.
		writeFiles(t, s.dir, files{"chart/templates/hook.yaml": `{apiVersion: v1, kind: ServiceAccount, metadata: {name: done, annotations: {helm.sh/hook: post-install}}}`})
		s.start()
		s.create(nil)
	})
	s.awaitRevision(1)
	equal(t, "the post-install hook", field(s.find(secretKind.GroupVersion().WithKind("ServiceAccount"), "done"), "metadata.name"), "done")
	record := s.find(secretKind, firstRevision)
	equal(t, "unknown keys", []string{record.GetAnnotations()[operator.Prefix+"later"], field(record, "data.later")}, []string{"kept", "a2VwdA=="})

	stallAt(trucetest.Match{Verbs: trucetest.Delete, Resource: "configmaps"}, func() { must(t, s.Client.Delete(t.Context(), s.cr)) })
	s.awaitGone(s.cr.GroupVersionKind(), "web")
	equal(t, "the ConfigMap", field(s.find(configMaps, "web"), "metadata.name"), "no object")
}
