//go:build external

package helm

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"sigs.k8s.io/yaml"
)

// generator makes charts out of what Helm's versions, and ways to write objects, treat differently.
type generator struct{ *rand.Rand }

func oneOf[T any](g generator, options ...T) T { return options[g.IntN(len(options))] }

// some returns a few of the keys a, b and c, each with a value.
func (g generator) some(value func() any) values {
	table := values{}
	for _, key := range []string{"a", "b", "c"} {
		if g.IntN(3) > 0 {
			table[key] = value()
		}
	}
	return table
}

// texts returns null, or a map of texts and nulls that may be empty.
func (g generator) texts() any {
	return oneOf[any](g, nil, values{}, g.some(g.text), g.some(g.text), g.some(g.text))
}

func (g generator) text() any { return oneOf[any](g, nil, "", "one", "two") }

// tree returns nested maps with nulls, empty maps, lists and zeros.
func (g generator) tree(depth int) values {
	return g.some(func() any {
		if depth > 0 && g.IntN(2) == 0 {
			return g.tree(depth - 1)
		}
		return oneOf[any](g, nil, nil, values{}, []any{}, []any{"one", "two"}, "one", "", 0, 7, false)
	})
}

// named returns a list of items with distinct names.
func (g generator) named(item func() values) (list []any) {
	for _, name := range []string{"a", "b", "c"} {
		if fields := item(); g.IntN(3) > 0 {
			fields["name"] = name
			list = append(list, fields)
		}
	}
	return list
}

func (g generator) object(apiVersion, kind, name string, fields values) values {
	fields["apiVersion"], fields["kind"] = apiVersion, kind
	fields["metadata"] = values{"name": name, "labels": g.texts(), "annotations": g.texts()}
	return fields
}

// objects returns those of one step. repeats is a container with repeated keys, which is the same in every step.
func (g generator) objects(repeats values) []values {
	return []values{
		g.object("v1", "ConfigMap", "config", values{"data": g.texts(), "unknown": g.text()}),
		g.object("v1", "Secret", "secret", values{"stringData": g.texts()}),
		g.object("v1", "Service", "web", values{"spec": values{"selector": g.texts(), "ports": []any{values{"port": oneOf(g, 80, 81), "nodePort": nil}}}}),
		g.object("test.example.com/v1", "Widget", "widget", values{"spec": g.tree(2)}),
		g.object("networking.k8s.io/v1", "NetworkPolicy", "policy", values{"spec": values{
			"podSelector": values{}, "ingress": []any{values{"from": []any{values{"namespaceSelector": values{"matchLabels": g.texts()}}}}},
		}}),
		g.object("apps/v1", "Deployment", "web", values{"spec": values{
			"replicas": oneOf[any](g, nil, 0, 2), "selector": values{"matchLabels": values{"app": "web"}},
			"strategy": oneOf[any](g, nil, values{"type": "Recreate"}, values{"type": "RollingUpdate"}),
			"template": values{"metadata": values{"labels": values{"app": "web"}, "annotations": g.texts()}, "spec": values{
				"nodeSelector": g.texts(), "hostPID": oneOf[any](g, nil, false, true), "securityContext": oneOf[any](g, nil, values{}, values{"fsGroup": 1}),
				"volumes": g.named(func() values {
					return oneOf(g, values{"emptyDir": values{}}, values{"secret": values{"secretName": "s"}})
				}),
				"containers": []any{repeats, values{
					"name": "main", "image": oneOf(g, "web:1", "web:2"), "fsGroup": 1,
					"env":       g.named(func() values { return values{"value": g.text()} }),
					"resources": oneOf[any](g, nil, values{}, values{"limits": values{"cpu": 0.5, "memory": "1024Mi"}}),
				}},
			}},
		}}),
	}
}

func (g generator) hook(name string, step int) values {
	hook := values{"apiVersion": "v1", "kind": "ConfigMap", "data": values{"step": fmt.Sprint(step), "empty": nil}}
	if name == "job" {
		hook = values{"apiVersion": "batch/v1", "kind": "Job", "spec": values{"template": values{"spec": values{
			"restartPolicy": "Never", "containers": []any{values{"name": "main", "image": fmt.Sprint("task:", step)}},
		}}}}
	}
	hook["metadata"] = values{"name": name, "annotations": values{
		"helm.sh/hook":               oneOf(g, "pre-install,pre-upgrade", "post-install,post-upgrade", "pre-upgrade,post-upgrade", "pre-delete", "post-delete", "test"),
		"helm.sh/hook-weight":        oneOf(g, "-1", "0", "5"),
		"helm.sh/hook-delete-policy": oneOf(g, "before-hook-creation", "before-hook-creation,hook-succeeded", "before-hook-creation,hook-failed"),
	}}
	return hook
}

// givenValues returns a chart's values, with globals and with values for each of subcharts.
func (g generator) givenValues(subcharts ...string) values {
	all := g.tree(2)
	all["global"] = g.tree(1)
	for _, name := range subcharts {
		all[name] = g.tree(2)
	}
	return all
}

func generateScenario(seed uint64) scenario {
	g := generator{rand.New(rand.NewPCG(seed, 0))}
	const shown = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values-of-{{ .Chart.Name }}}\ndata: {all: {{ toJson .Values | quote }}}\n"
	sc := scenario{Takeover: seed%2 == 1, chart: files{
		"values.yaml":                      string(toJSON(g.givenValues("sub"))),
		"templates/values.yaml":            shown,
		"charts/sub/Chart.yaml":            "{apiVersion: v2, name: sub, version: 1.0.0}",
		"charts/sub/values.yaml":           string(toJSON(g.givenValues())),
		"charts/sub/templates/values.yaml": shown,
	}}
	if g.IntN(2) == 0 { // A declared dependency's values are merged into its parent's first.
		sc.chart["Chart.yaml"] = "{apiVersion: v2, name: web, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0}]}"
	}
	repeats := values{
		"name": "repeats", "image": "web:1",
		"env":   []any{values{"name": "A", "value": "first"}, values{"name": oneOf(g, "A", "B"), "value": "$(A)"}, values{"name": "A", "value": "last"}},
		"ports": []any{values{"containerPort": 53}, values{"containerPort": 53, "protocol": oneOf(g, "TCP", "UDP")}},
	}
	for step := range 4 {
		var text strings.Builder
		for _, o := range append(g.objects(repeats), g.hook("first", step), g.hook("job", step), g.hook("last", step)) {
			if g.IntN(6) > 0 {
				document, _ := yaml.Marshal(o) // It holds only JSON's types.
				fmt.Fprintf(&text, "---\n%s", document)
			}
		}
		sc.chart[fmt.Sprintf("templates/step-%d.yaml", step)] = fmt.Sprintf("{{- if eq .Values.step \"%d\" }}\n%s{{- end }}", step, &text)
		given := g.givenValues("sub")
		given["step"] = fmt.Sprint(step)
		sc.Steps = append(sc.Steps, given)
	}
	return sc
}
