//go:build external

package helm

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

var seeds = flag.Uint64("seeds", 6, "how many generated charts to compare with Helm 3")

// scenario is a chart, and the values that it is given in turn.
type scenario struct {
	Steps []values
	// Fails are the steps that Helm fails.
	Fails []int
	// Takeover has Helm take the first step on both sides.
	Takeover bool
	// Verbs, if set, are all that both sides may do with ConfigMaps.
	Verbs []string

	// later is added to chart after the first step.
	chart, later files
}

func TestSameAsHelm3(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/differential/*.txtar")
	must(t, err)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			t.Parallel()
			archive, err := txtar.ParseFile(path)
			must(t, err)
			sc := scenario{chart: files{}, later: files{}}
			for _, file := range archive.Files {
				switch folder, name, _ := strings.Cut(file.Name, "/"); folder {
				case "chart":
					sc.chart[name] = string(file.Data)
				case "later":
					sc.later[name] = string(file.Data)
				default:
					must(t, yaml.UnmarshalStrict(file.Data, &sc))
				}
			}
			sc.compare(t)
		})
	}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			generateScenario(seed).compare(t)
		})
	}
}

// compare takes each step with Helm in one namespace and with the operator in another, and then uninstalls.
func (sc scenario) compare(t *testing.T) {
	theirs, ours := sc.newSite(t), sc.newSite(t)
	installed, failed := false, false
	same := func(when string) {
		t.Helper()
		want := theirs.liveObjects(failed)
		ours.Eventually(func() error { // A failing upgrade is tried again and again.
			if diff := cmp.Diff(want, ours.liveObjects(failed)); diff != "" {
				return fmt.Errorf("the objects %s (-Helm +operator):\n%s", when, diff)
			}
			return nil
		})
	}
	for i, step := range sc.Steps {
		if i == 1 && len(sc.later) > 0 {
			ours.Stop()
			writeFiles(t, filepath.Join(theirs.dir, "chart"), sc.later)
			writeFiles(t, filepath.Join(ours.dir, "chart"), sc.later)
		}
		helmErr := theirs.helmStep(step, installed)
		if (helmErr != nil) != slices.Contains(sc.Fails, i) {
			t.Fatalf("step %d with Helm: got the error %v, and the steps that should fail are %v", i, helmErr, sc.Fails)
		}
		if i == 0 && sc.Takeover {
			must(t, ours.helmStep(step, false))
		}
		if step = fromJSON(toJSON(step)).Object; i == 0 {
			ours.create(step)
		} else {
			ours.setSpec(step)
		}
		if i == 0 || i == 1 && len(sc.later) > 0 {
			ours.start()
		}
		if helmErr != nil {
			ours.awaitCondition(releaseFailed, "True")
			if failed = true; !installed {
				continue // The operator keeps a failed install's objects.
			}
		} else {
			ours.awaitCondition(deployedType, "True")
			equal(t, fmt.Sprint("the manifest of step ", i), ours.helm3("get", "manifest", "web"), theirs.helm3("get", "manifest", "web"))
		}
		installed = true
		same(fmt.Sprint("after step ", i))
	}
	if !failed {
		ours.NoErrors()
	}
	if sc.Verbs != nil && !slices.Contains(sc.Verbs, "delete") {
		return
	}
	theirs.helm3("uninstall", "web")
	ours.uninstall()
	// Under operator-sdk, the garbage collector deletes the hooks that Helm leaves.
	left := theirs.liveObjects(failed)
	maps.DeleteFunc(left, func(_ string, obj values) bool { return isHook(&untyped{Object: obj}) })
	equal(t, "the objects after the uninstall", ours.liveObjects(failed), left)
}

func (sc scenario) newSite(t *testing.T) *site {
	s := newSite(t, sc.chart)
	s.runJobs()
	if sc.Verbs != nil {
		s.Env = s.AsRole(
			rbacv1.PolicyRule{APIGroups: []string{sites.Group, ""}, Resources: []string{"sites", "sites/status", "sites/finalizers", "secrets", "events"}, Verbs: []string{"*"}},
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: sc.Verbs},
		)
	}
	return s
}

// helmStep does what operator-sdk does: it uninstalls a failed install, and rolls back a failed upgrade.
func (s *site) helmStep(step values, installed bool) error {
	writeFiles(s.t, s.dir, files{"values.json": string(toJSON(step))})
	do, undo := "install", "uninstall"
	if installed {
		do, undo = "upgrade", "rollback"
	}
	cmd, output := s.helmCommand("helm3", do, "web", "./chart", "--values", "values.json")
	if cmd.Run() == nil {
		return nil
	}
	cmd, _ = s.helmCommand("helm3", undo, "web")
	return errors.Join(errors.New(output.String()), cmd.Run())
}

// runJobs plays the Job controller, and the container that a Job's annotation "does" describes.
func (s *site) runJobs() {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(jobs.GroupVersion().WithKind("JobList"))
	ctx, env := s.t.Context(), s.Env
	w, err := env.Client.Watch(ctx, list, &client.ListOptions{Namespace: s.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	must(s.t, err)
	go func() {
		// An error here leaves the Job running, which the test's own checks find.
		for event := range w.ResultChan() {
			job, ok := event.Object.(*untyped)
			if !ok || event.Type != "ADDED" {
				continue
			}
			switch does, name, _ := strings.Cut(job.GetAnnotations()["does"], " "); does {
			case "vanish":
				// Helm notices a deletion only once it is watching.
				time.AfterFunc(2*time.Second, func() { _ = env.Client.Delete(ctx, job, client.PropagationPolicy("Background")) })
			case "replace":
				config := operator.NewObject(configMaps)
				config.SetNamespace(job.GetNamespace())
				config.SetName(name)
				config.Object["data"] = values{"key": "generated"}
				_ = env.Client.Update(ctx, config)
				fallthrough
			default:
				_ = finishJob(env, job, does != "fail")
			}
		}
	}()
}

// liveObjects returns what is in the site's namespace, without what must differ between two namespaces,
// and without operator-sdk's marks and the operator's. Generations count the writes, unless one has failed.
func (s *site) liveObjects(failed bool) map[string]values {
	all := map[string]values{}
	for _, kind := range []schema.GroupVersionKind{
		configMaps, secretKind, services, deployments, jobs, widgets, podKind.WithVersion("v1"), deployments.GroupVersion().WithKind("StatefulSet"),
		{Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy"},
		{Group: "cases.example.com", Version: "v1", Kind: "Pool"},
		{Group: "cases.example.com", Version: "v1", Kind: "Link"},
	} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := s.Client.List(s.t.Context(), list, client.InNamespace(s.Namespace)); !meta.IsNoMatchError(err) {
			must(s.t, client.IgnoreNotFound(err))
		}
		for _, obj := range list.Items {
			if obj.GetLabels()["owner"] == "helm" {
				continue
			}
			name := obj.GetName()
			obj := fromJSON([]byte(strings.NewReplacer(s.Namespace, "NAMESPACE", string(obj.GetUID()), "UID").Replace(string(toJSON(obj.Object)))))
			labels, annotations := with(files{}, obj.GetLabels()), with(files{}, obj.GetAnnotations())
			// A Job with no labels is given those of its Pods, and under operator-sdk each has one.
			maps.DeleteFunc(labels, func(key, _ string) bool {
				return key == chartLabel || strings.HasSuffix(key, "controller-uid") || strings.HasSuffix(key, "job-name")
			})
			maps.DeleteFunc(annotations, func(key, _ string) bool {
				return strings.HasPrefix(key, "operator-sdk/") || strings.HasPrefix(key, operator.Prefix) || annotations["helm.sh/hook"] != "" && strings.HasPrefix(key, "meta.helm.sh/")
			})
			generation := obj.GetGeneration()
			obj.Object["metadata"] = values{}
			obj.SetLabels(labels)
			obj.SetAnnotations(annotations)
			if !failed {
				obj.SetGeneration(generation)
			}
			unstructured.RemoveNestedField(obj.Object, "spec", "clusterIP")
			unstructured.RemoveNestedField(obj.Object, "spec", "clusterIPs")
			all[kind.Kind+" "+name] = obj.Object
		}
	}
	return all
}
