package helm

import (
	"cmp"
	"testing"
)

func TestOverlay(t *testing.T) {
	const pod, role, custom = "apiVersion: v1, kind: Pod, ", "apiVersion: rbac.authorization.k8s.io/v1, kind: Role, ", "apiVersion: example.com/v1, kind: Widget, "
	for name, test := range map[string]struct {
		kind, wanted, live string
		when               occasion
		// want is "" for no change.
		want string
	}{
		"a quantity in the server's spelling stays": {kind: pod, wanted: "spec: {overhead: {cpu: 0.5}}", live: "spec: {overhead: {cpu: 500m}}"},
		"nulls, zeros and unknown fields ask for nothing": {
			kind: pod, wanted: `spec: {nodeSelector: {a: null}, dnsPolicy: "", hostPID: false, tolerations: [], other: 1}`, live: "spec: {dnsPolicy: ClusterFirst}",
		},
		"false is restored": {kind: pod, wanted: "spec: {hostPID: false}", live: "spec: {hostPID: true}", want: "spec: {hostPID: false}"},
		"a false that the server stores is restored when it is missing": {
			kind: pod, wanted: "spec: {enableServiceLinks: false}", live: "spec: {}", want: "spec: {enableServiceLinks: false}",
		},
		"others' items in a keyed list stay": {
			kind: pod, wanted: "spec: {containers: [{name: a, image: new}, {name: b}]}", live: "spec: {containers: [{name: proxy}, {name: a, image: old, tty: true}]}",
			want: "spec: {containers: [{name: proxy}, {name: a, image: new, tty: true}, {name: b}]}",
		},
		"repeated keys are left as they are found": {
			kind: pod, wanted: "spec: {containers: [{name: a, env: [{name: A, value: x}, {name: A, value: z}]}]}", live: "spec: {containers: [{name: a, env: [{name: A, value: z}, {name: A, value: old}]}]}",
		},
		"repeated ports are no drift": {
			kind: pod, when: edited, wanted: "spec: {containers: [{name: a, ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]}]}",
			live: "spec: {containers: [{name: a, ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]}",
		},
		"a volume's other source goes": {
			kind: pod, wanted: "spec: {volumes: [{name: a, emptyDir: {}}]}", live: "spec: {volumes: [{name: a, hostPath: {path: /}}]}", want: "spec: {volumes: [{name: a, emptyDir: {}}]}",
		},
		"an added rule goes":                    {kind: role, wanted: "rules: [{verbs: [get]}]", live: "rules: [{verbs: [get]}, {verbs: [list]}]", want: "rules: [{verbs: [get]}]"},
		"a rule's added field may be a default": {kind: role, wanted: "rules: [{verbs: [get]}]", live: "rules: [{verbs: [get], resources: [pods]}]"},
		"a rule's added field goes after an edit": {
			kind: role, wanted: "rules: [{verbs: [get]}]", live: "rules: [{verbs: [get], resources: [pods]}]", when: edited, want: "rules: [{verbs: [get]}]",
		},
		"others' items in a custom kind stay": {kind: custom, wanted: "spec: {a: [1, {b: 2}]}", live: "spec: {a: [0, 1, {b: 2, c: 3}]}", when: edited},
		"a custom kind's list is restored":    {kind: custom, wanted: "spec: {a: [1, 2]}", live: "spec: {a: [2, 1], b: 1}", want: "spec: {a: [1, 2], b: 1}"},
		"others' finalizers stay": {
			kind: custom, wanted: "metadata: {finalizers: [a]}", live: "metadata: {finalizers: [b]}", want: "metadata: {finalizers: [a, b]}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			parse := func(text string) *untyped {
				content, err := parseDocument("{" + test.kind + text + "}")
				must(t, err)
				return &untyped{Object: content}
			}
			live := parse(test.live)
			got, changed := overlay(live, parse(test.wanted), test.when)
			equal(t, "the result", got, parse(cmp.Or(test.want, test.live)).Object)
			equal(t, "changed", changed, test.want != "")
			equal(t, "live afterwards", live, parse(test.live))
		})
	}
}
