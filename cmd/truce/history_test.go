package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

func TestDiagnosingARealCluster(t *testing.T) {
	plane, err := controlplane.Start(t.Context(), controlplane.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = plane.Stop() })
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if _, err := plane.WriteKubeconfig(kubeconfig); err != nil {
		t.Fatal(err)
	}
	env := (&trucetest.Cluster{Config: plane.Config()}).Env(t)

	// Every command runs as a user who cannot write, nor read Services.
	reader := metav1.ObjectMeta{Name: "reader"}
	env.Create(
		&rbacv1.Role{ObjectMeta: reader, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps", "secrets"}, Verbs: []string{"get", "list", "watch"}}}},
		&rbacv1.RoleBinding{ObjectMeta: reader, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "reader"}}})
	flags := []string{"--kubeconfig", kubeconfig, "--context", controlplane.ContextName, "-n", env.Namespace, "--as", "reader", "--cache-dir", t.TempDir()}
	truce := func(args ...string) (string, error) {
		var out bytes.Buffer
		stderr, err := execute(t.Context(), nil, &out, append(args, flags...)...)
		return out.String() + stderr, err
	}
	expect := func(args string, patterns ...string) string {
		t.Helper()
		out, err := truce(strings.Split(args, "|")...)
		if err != nil {
			out += err.Error()
		}
		checkPrintable(t, out)
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + pattern).MatchString(out) {
				t.Errorf("truce %s: %q is not in\n%s", args, pattern, out)
			}
		}
		return out
	}
	patch := func(obj client.Object, manager, body string) {
		t.Helper()
		if err := env.Client.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(body)), client.FieldOwner(manager)); err != nil {
			t.Fatal(err)
		}
	}

	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}, Data: map[string]string{"mode": "a", "old": "1"}}
	env.Create(settings)
	patch(settings, "cleaner", `{"data":{"old":null}}`)
	patch(settings, "kubectl-edit", `{"data":{"mode":"b","banner":"\u001b[2J\u009b"}}`)
	env.Eventually(func() error { // RBAC is enforced from a cache.
		_, err := truce("history", "cm/x")
		return err
	})
	expect("history|cm/x", `^configmaps/x in `+env.Namespace, `rival  created`, `\(unattributed\)  changed`, `^  - data.old: "1"$`,
		`^20\S+Z  kubectl-edit  changed  version \d+$`, `^  ~ data.mode: "a" → "b"$`, `^  \+ data.banner: "\\u001b\[2J\\u009b"$`)
	expect("history|ConfigMap|x|--limit=1", "raise --limit")
	expect("history|cm/x|-o|json", `^\{"event":"start","reason":"beginning"\}$`, `"manager":"kubectl-edit".*\{"field":"data.mode","before":"a","after":"b"\}`)
	expect("history|cm/x|-o|json", `\{"field":"data.old","before":"1"\}`, `\{"field":"data.banner","after":"`)
	expect("history|cm/x|--owners", `^kubectl-edit  Update     20\S+Z  \.data\.mode$`)
	expect("history|cm/x|--owners|-o|json", `^\{"field":".data.mode","owners":\[\{"manager":"kubectl-edit"`)
	expect("history|cm/y", "configmaps/y in .* was not found")
	expect("history|wombat/x", `no resource type "wombat"`)
	expect("history|svc/x", "missing permission to list services in namespace "+env.Namespace)
	expect("history|cm/x|-A", "missing permission to list configmaps across the cluster")
	everywhere := func(object, want string) {
		t.Helper()
		var out bytes.Buffer
		_, err := execute(t.Context(), nil, &out, "history", object, "-A", "--kubeconfig", kubeconfig, "--cache-dir", t.TempDir())
		if got := fmt.Sprint(&out, err); !strings.Contains(got, want) {
			t.Errorf("history %s -A: %q is not in\n%s", object, want, got)
		}
	}
	everywhere("cm/x", "configmaps/x in "+env.Namespace)
	everywhere("cm/y", "no namespace has configmaps/y")
	everywhere("ns/default", "namespaces/default\n")
	if err := env.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x"}}); err != nil {
		t.Fatal(err)
	}
	everywhere("cm/x", "is in each of default, "+env.Namespace)
	expect("explain|"+staleMessage, `^1\. configmaps/x in `+env.Namespace, `kubectl-edit changed: data.banner, data.mode`)

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "x"}, StringData: map[string]string{"key": "hunter1"}}
	env.Create(secret)
	patch(secret, "kubectl", `{"stringData":{"key":"hunter2"},"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}}}`)
	apply := `applying object ` + env.Namespace + `/x /v1, Kind=Secret: Apply failed with 1 conflict: conflict with "kubectl" using v1: .data.key`
	shown := expect("history|secret/x", `~ data.key: \(hidden\) → \(hidden\)`) + expect("history|secret/x|-o|json", "last-applied") +
		expect("history|secret/x|--owners|-o|json", ".data.key") + expect("explain|"+apply, `.data.key is now "\(hidden\)"`)
	if strings.Contains(shown, "hunter") || strings.Contains(shown, "aHVudGVy") {
		t.Errorf("a Secret's value is in\n%s", shown)
	}

	ctx, cancel := context.WithCancel(t.Context())
	output, stdout := io.Pipe()
	go func() {
		_, err := execute(ctx, nil, stdout, append([]string{"history", "cm/x", "--watch", "--limit=0"}, flags...)...)
		stdout.CloseWithError(err)
	}()
	lines := bufio.NewScanner(output)
	await := func(want string) {
		t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), want) {
				return
			}
		}
		t.Fatalf("the watch ended before %q: %v", want, lines.Err())
	}
	await("raise --limit")
	for _, manager := range []string{"left", "right", "left", "right"} {
		patch(settings, manager, fmt.Sprintf(`{"data":{"mode":%q}}`, manager))
	}
	await("! fight: data.mode has flipped 3 times between right and left")
	// Under load ten writes can take longer than a loop's, so go on until some do not.
	looping, stop := context.WithCancel(ctx)
	go func() {
		for i := 0; looping.Err() == nil; i++ {
			body := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"tick":"%d"}}`, i))
			_ = env.Client.Patch(looping, settings.DeepCopy(), body, client.FieldOwner("spinner")) // it fails only once stopped
		}
	}()
	await("! hot loop: spinner has written 10 times within 5s, each time changing data.tick")
	stop()
	cancel()
	if _, err := io.Copy(io.Discard, output); !errors.Is(err, context.Canceled) {
		t.Errorf("the watch ended with %v", err)
	}
}

func TestLongValuesAreShownWhereTheyDifferInColour(t *testing.T) {
	var out bytes.Buffer
	p := historyPrinter{screen: newScreen(&out)}
	p.colour = true
	same := strings.Repeat("x", 500)
	p.change(merge.Change{Path: object.Path{"data"}, Before: same + "old", After: same + "new"})
	tail := "…" + same[:maxValue/4]
	if want := "  ~ data: \x1b[31m" + tail + "old\"\x1b[0m → \x1b[32m" + tail + "new\"\x1b[0m\n"; p.Flush() != nil || out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}

func TestOneWriterAndAnUnattributedOneMayBeNoFight(t *testing.T) {
	var out bytes.Buffer
	p := historyPrinter{screen: newScreen(&out)}
	added := history.Step{Event: history.Changed, Author: merge.Author{Manager: "op"}, Changes: []merge.Change{{Path: object.Path{"a"}, Op: merge.Added, After: "x"}}}
	removed := history.Step{Event: history.Changed, Changes: []merge.Change{{Path: object.Path{"a"}, Op: merge.Removed, Before: "x"}}}
	err := errors.Join(p.step(added), p.step(removed), p.step(added))
	if want := "! possible fight: a has flipped 3 times between op and an unattributed writer, which may be op itself\n"; err != nil || !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, %v", &out, err)
	}
}
