//go:build unix

package docs

import (
	"strings"
)

var (
	withKubectl = []string{"external"}
	withAnsible = []string{"ansible"}
)

// scenes run the lines of the sh blocks.
var scenes = map[string]scene{
	"demo from a checkout": {prepare: inCheckout, steps: []step{
		{line: "go run ./cmd/truce demo", then: printsDemoTable},
	}},
	"demo": {steps: []step{
		{line: "truce demo", then: printsDemoTable},
	}},
	"adopt": {prepare: projectBesideCheckout, steps: []step{
		{line: "go mod edit"},
		{line: "go mod tidy", then: func(term *terminal, _ string) { term.output("go list -deps .") }},
	}},
	"install": {prepare: inCheckout, steps: []step{
		{line: "go install ./cmd/truce", then: func(term *terminal, _ string) { term.output("test -x ~/bin/truce") }},
		{line: "truce version", want: `^truce \S+`},
	}},

	"sandbox": {needs: withKubectl, steps: []step{
		{line: "truce sandbox --write-kubeconfig", ready: "export KUBECONFIG=", background: true},
		{line: "kubectl --kubeconfig", want: `kube-system +Active`},
	}},
	"assets": {prepare: suiteThatNeedsAssets, steps: []step{
		{line: "KUBEBUILDER_ASSETS=", want: `ok\s+example.com/operator/suite`},
	}},

	"explain files": {prepare: writeLogs, steps: []step{
		{line: "truce explain --offline", want: `(?s)operator.log.gz:1.*audit.log:1|audit.log:1.*operator.log.gz:1`},
	}},
	"explain a message": {prepare: (*terminal).connect, steps: []step{
		{line: "truce explain 'Operation", want: `pods/web-0.*: 1 stale-version conflict`},
	}},
	"history": {
		prepare: func(term *terminal) { term.connectToShop(); term.create("kubectl-create", deployment("web")) },
		steps: []step{{line: "truce history deploy/web", ready: "kubectl-create +created", interrupt: true, status: 130,
			meanwhile: func(term *terminal, p *process) {
				term.patch("kubectl-edit", term.object(deployment("web")), `{"spec": {"replicas": 3}}`)
				p.await("spec.replicas: 1 → 3")
			}}},
	},

	"run": {prepare: installStockOperator, steps: []step{
		{line: "truce run -- ", ready: "installing", meanwhile: labelWidget, status: 3, want: `409 on update .*"kubectl-label" changed metadata.labels\[team\]`},
	}},
	"run with merging": {prepare: installStockOperator, steps: []step{
		{line: "truce run --merge --report", ready: "installing", meanwhile: labelWidget, want: `1 conflict \(1 merged\)`,
			then: func(term *terminal, _ string) {
				term.awaitField(widget, "[metadata.labels.team,status.phase]", `["payments","Ready"]`)
				term.output("grep kubectl-label conflicts.html")
			}},
	}},
	"run with faults": {prepare: installStockOperator, steps: []step{
		{line: "truce run --hold 0 --lag", ready: "installing", meanwhile: labelWidget, status: 3, want: `(?s)chaos.*\d+ requests`},
	}},

	"operator of a chart": {prepare: inOperatorOf("helm"), steps: []step{
		{line: "truce operator --check", want: "Gateway: helm"},
		{line: "truce operator --metrics-bind-address 127.0.0.1:8080", ready: "Starting workers", interrupt: true,
			meanwhile: reconciles("config/samples/edge.yaml", "Deployed")},
	}},
	"operator of a role": {needs: withAnsible, prepare: inOperatorOf("ansible"), steps: []step{
		{line: "truce operator --check", want: "Memcached: ansible"},
		{line: "truce operator --metrics-bind-address 127.0.0.1:8443", ready: "Starting workers", interrupt: true,
			swap:      []string{"truce operator", "truce operator --osdk-metric-port 0"}, // Its usual one may be taken.
			meanwhile: reconciles("config/samples/sessions.yaml", "Successful")},
	}},
	"pause": {
		needs: withKubectl,
		prepare: func(term *terminal) {
			inOperatorOf("helm")(term)
			term.create("admin", term.read("config/samples/edge.yaml"))
			term.start("truce operator --metrics-bind-address 0 --health-probe-bind-address 0").await("Starting workers")
		},
		steps: []step{{line: "kubectl annotate gateway edge", then: func(term *terminal, _ string) {
			term.awaitCondition(term.read("config/samples/edge.yaml"), "Paused")
		}}},
	},

	"helm example": {needs: withKubectl, prepare: inCheckout, steps: []step{
		{line: "examples/helm/run.sh", ready: `export KUBECONFIG=.*\n`, meanwhile: tryTableOf("examples/helm/README.md"), interrupt: true, want: "service/edge-proxy"},
	}},
	"ansible example": {needs: []string{"external", "ansible"}, prepare: inCheckout, steps: []step{
		{line: "examples/ansible/run.sh", ready: `export KUBECONFIG=.*\n`, meanwhile: tryTableOf("examples/ansible/README.md"), interrupt: true, want: "service/sessions-memcached"},
	}},
	"deploy an example": {needs: withKubectl, prepare: func(term *terminal) { term.connect(); inCheckout(term) }, steps: []step{
		{line: "kubectl apply -k examples/", want: `deployment.apps/\w+-operator created`},
		{line: "kubectl apply -f examples/", want: `example.com/\w+ created`},
	}},
	"gateway example": {needs: withKubectl, prepare: func(term *terminal) { term.startSandbox(); term.enter("examples/gateway") }, steps: []step{
		{line: "go mod download"},
		{line: "kubectl apply --server-side", want: "gateways.gateway.networking.k8s.io serverside-applied"},
		{line: "kubectl apply -f config/crd", want: "contours.gateway.truce.example created"},
		{line: "kubectl wait", want: "condition met"},
		{line: "go run ./cmd", ready: "Starting workers", background: true, status: anyStatus, then: loggedNoError},
		{line: "kubectl apply -f config/samples", want: "shop created"},
		{line: "kubectl wait", want: "shop condition met"},
		{line: "kubectl get", want: `(?s)deployment.apps/contour-shop.*service/envoy-shop`},
		{line: "kubectl delete", want: `"shop" deleted`},
	}},
	"image cache example": {
		needs: withKubectl,
		prepare: func(term *terminal) {
			term.startSandbox()
			term.enter("examples/imagecache")
			term.write("~/samples/pods.yaml", term.withFreePorts(term.read("config/samples/pods.yaml")))
		},
		steps: []step{
			{line: "go run ./hack/registry", ready: "demo/app:v1", background: true, status: anyStatus},
			{line: "kubectl apply -f config/crd", want: "cachedimages.images.truce.example created"},
			{line: "kubectl wait", want: "condition met"},
			{line: "go run ./cmd", ready: "Starting workers", background: true, status: anyStatus, then: loggedNoError},
			{line: "kubectl apply -f config/samples", swap: []string{"config/samples", "~/samples"}, want: "pod/second created"},
			{line: "kubectl get cachedimages --watch", ready: "demo-app-v1.* Ready", interrupt: true, status: anyStatus,
				meanwhile: func(_ *terminal, p *process) { p.await("demo-ap-v1.* ErrImagePull") }},
			{line: "kubectl delete -f config/samples", want: `"second" deleted`, then: func(term *terminal, _ string) {
				term.output("kubectl wait --for delete --timeout 5m cachedimages --all")
			}},
		},
	},
}

func printsDemoTable(term *terminal, output string) {
	for _, problem := range wrongDemoTables(checkout(term.T), output) {
		term.Error(problem)
	}
}

// tryTableOf runs the kubectl commands in a page's text, on the cluster that a script has started.
func tryTableOf(name string) func(*terminal, *process) {
	return func(term *terminal, p *process) {
		term.env = append(term.env, captures(`export (KUBECONFIG=.*)`, p.output())...)
		for _, span := range parsePage(name, term.read(name)).spans() {
			if strings.HasPrefix(span, "kubectl ") {
				term.output(span)
			}
		}
	}
}

func reconciles(sample, condition string) func(*terminal, *process) {
	return func(term *terminal, _ *process) {
		term.create("admin", term.read(sample))
		term.awaitCondition(term.read(sample), condition)
	}
}

func loggedNoError(term *terminal, output string) {
	// Ctrl-C can cut a request short.
	if working, _, _ := strings.Cut(output, "Stopping and waiting"); strings.Contains(working, `"level":"error"`) {
		term.Errorf("an error is logged:\n%s", output)
	}
}
