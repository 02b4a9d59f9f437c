package ansible

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

func gathered(t *testing.T, name string) string {
	t.Helper()
	families, err := metrics.Registry.Gather()
	must(t, err)
	for _, family := range families {
		if m := family.GetMetric()[0]; family.GetName() == name {
			return fmt.Sprint(strings.ToLower(family.GetType().String()), " ",
				m.GetCounter().GetValue()+m.GetGauge().GetValue()+m.GetHistogram().GetSampleSum()+m.GetSummary().GetSampleSum())
		}
	}
	return ""
}

func TestRoleMetrics(t *testing.T) {
	m, err := serveRoleMetrics(0)
	must(t, err)
	defer m.close()
	for _, step := range []struct {
		name, change string
		code         int
		want         string
	}{
		{"c", `"counter":{"increment":null,"add":null}`, 200, "counter 0"},
		{"c", `"counter":{"increment":true}`, 200, "counter 1"},
		{"c", `"counter":{"add":2.5}`, 200, "counter 3.5"},
		{"c", `"counter":{"add":-1}`, 400, "counter 3.5"},
		{"c", `"gauge":{"set":1}`, 400, "counter 3.5"},
		{"g", `"gauge":{"set":5}`, 200, "gauge 5"},
		{"g", `"gauge":{"set":null,"decrement":true}`, 200, "gauge 4"},
		{"g", `"gauge":{"subtract":3}`, 200, "gauge 1"},
		{"g", `"gauge":{"set_to_current_time":true}`, 200, "e+09"},
		{"g", `"gauge":{"set":0}`, 200, "gauge 0"},
		{"h", `"histogram":{"observe":2}`, 200, "histogram 2"},
		{"s", `"summary":{"observe":3}`, 200, "summary 3"},
		{"h_count", `"gauge":{}`, 400, ""},
		{"no name", `"gauge":{}`, 400, ""},
		{"two", `"gauge":{},"counter":{}`, 400, ""},
		{"none", `"gauge":null`, 400, ""},
		{"long", `"gauge":{},"description":"` + strings.Repeat("x", maxMetricBody) + `"`, 400, ""},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, m.url, strings.NewReader(fmt.Sprintf(`{"name":%q,%s}`, step.name, step.change)))
		must(t, err)
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		must(t, resp.Body.Close())
		if got := gathered(t, step.name); resp.StatusCode != step.code || !strings.HasSuffix(got, step.want) || (got == "") != (step.want == "") {
			t.Errorf("%s %.40s: %d and %q, want %d and %q", step.name, step.change, resp.StatusCode, got, step.code, step.want)
		}
	}
}
