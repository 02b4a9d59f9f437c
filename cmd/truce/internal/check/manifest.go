package check

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/truce-k8s/truce/internal/object"
)

const maxManifestBytes = 64 << 20

var (
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
)

// A manifest is an object as the user wrote it.
type manifest struct {
	*unstructured.Unstructured
	file string
}

func (m manifest) kind() schema.GroupKind { return m.GroupVersionKind().GroupKind() }

func (m manifest) String() string { return m.GetKind() + " " + m.GetName() }

// A scenario is what a run does to the cluster. Its steps count from 1. Step 0 is the
// command's start, and the one after the last deletes the steps' objects.
type scenario struct {
	crds, setup []manifest
	steps       [][]manifest
	// files has the -f of each step.
	files []string
}

func (s *scenario) deletion() int { return len(s.steps) + 1 }

// upTo returns the manifests of the steps from 1 to step.
func (s *scenario) upTo(step int) []manifest {
	return slices.Concat(s.steps[:min(step, len(s.steps))]...)
}

func (s *scenario) describe(step int) string {
	switch step {
	case 0:
		return "the command's start"
	case s.deletion():
		return fmt.Sprintf("step %d (the deletion)", step)
	}
	return fmt.Sprintf("step %d (%s)", step, s.files[step-1])
}

// readScenario moves a step's CRDs, and the Namespaces that hold its other objects, to the
// set-up: deleting them would take the objects away from under the command.
func readScenario(setup, steps []string, note func(string)) (*scenario, error) {
	s := &scenario{files: steps}
	inUse := map[string]bool{}
	for i, path := range slices.Concat(setup, steps) {
		manifests, err := readManifests(path)
		if err != nil {
			return nil, err
		}
		manifests = slices.DeleteFunc(manifests, func(m manifest) bool {
			inUse[m.GetNamespace()] = true
			return !leaveOutServices(m.kind(), m.Object, note)
		})
		if i < len(setup) {
			s.setup = append(s.setup, manifests...)
		} else {
			s.steps = append(s.steps, manifests)
		}
	}
	for i := range s.steps {
		s.steps[i] = slices.DeleteFunc(s.steps[i], func(m manifest) bool {
			moves := m.kind() == crdKind || m.kind() == namespaceKind && inUse[m.GetName()]
			if moves {
				s.setup = append(s.setup, m)
			}
			return moves
		})
		if len(s.steps[i]) == 0 {
			return nil, fmt.Errorf("%s has nothing for the command to act on: pass CRDs with --setup, and a sample resource with -f", s.files[i])
		}
	}
	s.setup = slices.DeleteFunc(s.setup, func(m manifest) bool {
		if m.kind() == crdKind {
			s.crds = append(s.crds, m)
		}
		return m.kind() == crdKind
	})
	return s, nil
}

// readManifests reads a file, builds a folder that has a kustomization, or reads every YAML and JSON file below any other.
func readManifests(root string) (all []manifest, err error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		all, err = readFile(root)
	} else {
		err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
			var found []manifest
			switch path := filepath.Join(root, name); {
			case err != nil:
			case entry.IsDir() && hasKustomization(path):
				if found, err = kustomize(path); err == nil {
					err = fs.SkipDir
				}
			case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
				found, err = readFile(path)
			}
			all = append(all, found...)
			return err
		})
	}
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("%s holds no Kubernetes object", root)
	}
	return all, err
}

func hasKustomization(dir string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

func kustomize(dir string) ([]manifest, error) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, fmt.Errorf("building the kustomization in %s: %w", dir, err)
	}
	text, err := built.AsYaml()
	if err != nil {
		return nil, err
	}
	return decodeManifests(dir, text)
}

func readFile(path string) ([]manifest, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // Nothing was written.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxManifestBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxManifestBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxManifestBytes>>20)
	}
	return decodeManifests(path, text)
}

func decodeManifests(file string, text []byte) (all []manifest, err error) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for n := 1; ; n++ {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s, document %d: %w", file, n, err)
		}
		if len(raw.Raw) == 0 {
			continue
		}
		content, _ := object.Decode(raw.Raw) // What is no map has no kind either.
		items, isList := content["items"].([]any)
		if kind, _ := content["kind"].(string); !isList || !strings.HasSuffix(kind, "List") {
			items = []any{content}
		}
		for _, item := range items {
			content, _ := item.(object.Map)
			m := manifest{&unstructured.Unstructured{Object: content}, file}
			if m.GetAPIVersion() == "" || m.GetKind() == "" || m.GetName() == "" {
				return nil, fmt.Errorf("%s, document %d: an object needs apiVersion, kind and metadata.name", file, n)
			}
			forgetServerFields(m.Unstructured)
			all = append(all, m)
		}
	}
}

// forgetServerFields lets an object that was read from a server be created on one.
func forgetServerFields(obj *unstructured.Unstructured) {
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
}
