package ansible

import (
	"errors"
	"flag"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/truce-k8s/truce/internal/seedtest"
)

func TestSnakeCase(t *testing.T) {
	for key, want := range map[string]string{
		"sizeK8sBuckets": "size_k8s_buckets", "egressIPs": "egress_ips", "egressIPegress": "egress_ip_egress",
		"ReplicaCount": "_replica_count", "URLPath": "url_path", "URLsSeen": "_urls_seen", "URL": "__url",
		"myJSONData": "my_json_data", "useHTTPS": "use_http_s", "with-hyphen and space": "with_hyphen_and_space",
		"already_snake": "already_snake", "ipv4v6": "ipv_4_v6", "xAxis": "x_axis", "": "", "größeWert": "größe_wert",
	} {
		same(t, key, snakeCase(key), want)
	}
}

func shopWith(spec any) *untyped {
	return &untyped{Object: values{"apiVersion": "my-shops.example.com/v1", "kind": "TeaShop", "metadata": values{"name": "a"}, "spec": spec}}
}

func decodedVars(t *testing.T, c conversion, spec any) values {
	t.Helper()
	document, err := c.extraVars(shopWith(spec))
	must(t, err)
	var vars values
	must(t, yaml.Unmarshal(document, &vars))
	return vars
}

func TestVariables(t *testing.T) {
	spec := values{"outerKey": []any{values{"innerKey": "someValue"}}, "a_b": true, "aaBb": 1.5, "aa_bb": 2.5}
	vars := decodedVars(t, conversion{snakeCase: true}, spec)
	same(t, "variables", vars, values{
		"outer_key": []any{values{"inner_key": "someValue"}}, "a_b": true, "aa_bb": 2.5,
		"ansible_operator_meta":              values{"name": "a", "namespace": ""},
		"_my_shops_example_com_teashop":      shopWith(spec).Object,
		"_my_shops_example_com_teashop_spec": spec,
	})
	same(t, "unconverted", decodedVars(t, conversion{}, spec)["outerKey"], spec["outerKey"])
	same(t, "no spec", decodedVars(t, conversion{}, nil)["_my_shops_example_com_teashop_spec"], any(values{}))
}

func TestAnyTextIsKeptAndMarked(t *testing.T) {
	must(t, flag.Set("rapid.seed", strconv.FormatUint(seedtest.Seed(), 10)))
	rapid.Check(t, func(rt *rapid.T) {
		key, value := rapid.String().Draw(rt, "key"), rapid.String().Draw(rt, "value")
		document, err := conversion{markUnsafe: true}.extraVars(shopWith(values{"m": values{key: value}}))
		var vars struct{ M yaml.Node }
		if err = errors.Join(err, yaml.Unmarshal(document, &vars)); err != nil {
			rt.Fatal(err)
		}
		for i, want := range []string{key, value} {
			if got := vars.M.Content[i]; got.Value != want || got.Tag != "!unsafe" && (got.Tag != "!!str" || strings.Contains(want, "{")) {
				rt.Fatalf("got %s %q, want !unsafe %q", got.Tag, got.Value, want)
			}
		}
	})
}

func TestOnlyANameThatCouldBeATemplateIsUnsafe(t *testing.T) {
	for name, want := range map[string]string{"a.b-1": "!!str", "{{ 1 }}": "!unsafe", "a'b": "!unsafe"} {
		cr := shopWith(nil)
		cr.SetName(name)
		document, err := conversion{markUnsafe: true}.extraVars(cr)
		var vars struct {
			Meta struct{ Name yaml.Node } `yaml:"ansible_operator_meta"`
		}
		must(t, errors.Join(err, yaml.Unmarshal(document, &vars)))
		same(t, name, vars.Meta.Name.Tag, want)
	}
}

func TestAFailureNamesMarkUnsafeOnlyWhereItMayBeTheCause(t *testing.T) {
	for _, c := range []struct {
		marked         bool
		value, failure string
		want           bool
	}{
		{true, "red", "Encountered untrusted template or expression", true},
		{true, "{{ size }}", "invalid literal", true},
		{true, "{{ size }}", "", false},
		{true, "red", "no room", false},
		{false, "{{ size }}", "invalid literal", false},
	} {
		conv := conversion{markUnsafe: c.marked}
		vars, err := conv.extraVars(shopWith(values{"outer": values{"inner": c.value}}))
		must(t, err)
		same(t, c.value+" and "+c.failure, strings.Contains(conv.unsafeHint(c.failure, vars), "markUnsafe"), c.want)
	}
}

func TestASpecCannotControlAnsible(t *testing.T) {
	cr := shopWith(values{"ansiblePythonInterpreter": "/bin/false"})
	c := conversion{snakeCase: true, markUnsafe: true}
	if _, err := c.extraVars(cr); err == nil || !strings.Contains(err.Error(), `"ansible_python_interpreter"`) {
		t.Errorf("got %v", err)
	}
	c.allowed = []string{"ansible_python_interpreter"}
	_, err := c.extraVars(cr)
	must(t, err)
}

func TestDepthIsLimited(t *testing.T) {
	spec := values{}
	for range maxDepth {
		spec = values{"in": spec}
	}
	if _, err := (conversion{}).extraVars(shopWith(spec)); !errors.Is(err, errTooDeep) {
		t.Errorf("got %v", err)
	}
}
