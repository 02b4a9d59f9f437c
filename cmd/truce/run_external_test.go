//go:build external && linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// python is Debian's, which sees the package python3-kubernetes.
const python = "/usr/bin/python3"

func init() {
	runCases["kubectl"] = testRunKubectl
	runCases["kubectl's streams"] = testRunStreams
	runCases["python"] = testRunPython
	runCases["python over WebSocket"] = testRunWebSocket
	runCases["as a Pod's entrypoint"] = testRunInPod
}

func testRunKubectl(r *runRig) {
	p := r.start("--merge", "--", "sh", "-ec", `
		kubectl get widget w -o json | sed 's/"color": "red"/"size": 3/' >w.json
		echo read; read line
		kubectl replace --validate=false -f w.json
		kubectl create configmap m; kubectl get configmaps --chunk-size=1; kubectl delete configmap m
		kubectl auth can-i get secrets --as nobody || kubectl replace --validate=false -f w.json`)
	p.line()
	r.edit(r.widget(), "rival", `{"metadata": {"labels": {"team": "payments"}}}`)
	fmt.Fprintln(p.stdin)
	p.finish(1, "w replaced", "NAME +DATA", `"m" deleted`, "(?m)^no$", `Error from server \(Conflict\).*try again: not merged \(own-write\)`)
	r.wantStored("size:3", "team:payments")
}

func testRunPython(r *runRig) {
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}, Data: map[string]string{"a": "1"}}
	r.Create(m)
	p := r.start("--merge", "--", python, "-uc", `
import json, sys
from kubernetes import client, config, watch
config.load_kube_config()
namespace = config.list_kube_config_contexts()[1]["context"]["namespace"]
api = client.CoreV1Api()
events = watch.Watch().stream(api.list_namespaced_config_map, namespace)
m = next(events)["object"]
print("read")
sys.stdin.read()
m.data["a"] = "2"
m = api.replace_namespaced_config_map("m", namespace, m)
print("stored", m.data, m.metadata.labels)
print("events", next(events)["type"], next(events)["object"].data)
m.metadata.annotations = {"claim": "mine"}
try:
    api.replace_namespaced_config_map("m", namespace, m)
except client.ApiException as e:
    print(e.status, json.loads(e.body)["message"])
`)
	p.line()
	r.edit(m, "rival", `{"metadata": {"labels": {"team": "payments"}}}`)
	p.finish(0, `stored \{'a': '2'\} \{'team': 'payments'\}`, `events MODIFIED \{'a': '2'\}`, `(?m)^409 Operation cannot .*writes-labels.*"rival"`)
}

// testRunWebSocket watches as fabric8 does, with a client that shares no code with the proxy.
func testRunWebSocket(r *runRig) {
	r.start("--lag", "100ms", "--hold", "1m", "--", python, "-uc", `
import json, websocket
from kubernetes import client, config
config.load_kube_config()
namespace = config.list_kube_config_contexts()[1]["context"]["namespace"]
c = client.Configuration.get_default_copy()
ws = websocket.create_connection(
    c.host.replace("https", "wss") + "/api/v1/namespaces/%s/configmaps?watch=true" % namespace,
    header={"Authorization": c.api_key["authorization"]}, sslopt={"ca_certs": c.ssl_ca_cert})
ws.ping("there?")
print("pong", ws.recv_data(control_frame=True))
client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": "m"}})
print(json.loads(ws.recv())["type"])
ws.close()
`).finish(0, `pong \(10, b'there\?'\)`, "ADDED", `1 write \(1 waited for a watch event, 0 timed out\)`)
}

// enterPod gives truce what a container has: its own mounts, with an empty folder $dir
// where clients look for credentials, and process ID 1. setup is a shell command.
func (r *runRig) enterPod(setup string) {
	if r.wrapper == nil {
		server, err := url.Parse(r.Config.Host)
		r.must(err)
		r.write("account/token", r.token("operator"))
		r.write("account/ca.crt", string(r.Config.CAData))
		r.write("account/namespace", r.Namespace)
		r.env = []string{"KUBECONFIG=", "KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port()}
	}
	r.wrapper = []string{"unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec",
		`mount -t tmpfs tmpfs /var/run; dir=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $dir; ` + setup + `; exec "$@"`, "sh"}
}

func testRunInPod(r *runRig) {
	r.enterPod(":")
	inCluster := []string{"--in-cluster", "--service-account-dir", "account", "--"}
	r.start(append(inCluster, python, "-c", `
from kubernetes import client, config
config.load_incluster_config()
namespace = open("/var/run/secrets/kubernetes.io/serviceaccount/namespace").read()
print(client.CoreV1Api().read_namespaced_service_account("operator", namespace).kind)
`)...).finish(0, "ServiceAccount", "1 request")
	r.start(append(inCluster, r.stock, "long-task", r.Namespace, "in-cluster")...).finish(0, "2 writes")

	r.enterPod("cp account/* $dir")
	r.start("kubectl", "get", "widgets", "-o", "name").finish(0, "widget.test.example/w", `\d+ requests`)
	r.start("timeout", "60", "sh", "-c", `orphan=$(sh -c 'sleep 0.1 & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.1; done`).finish(0)
}

func testRunStreams(r *runRig) {
	logEnds := make(chan struct{})
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { serveKubelet(w, req, logEnds) }))
	r.t.Cleanup(kubelet.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "c", Image: "c"}}}}
	r.Create(node, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, pod)
	pod.Status.Phase = corev1.PodRunning
	r.must(r.Client.Status().Update(r.t.Context(), pod))

	p := r.start("kubectl", "logs", "--follow", "p")
	r.wantIn(p.line(), "a line of log")
	close(logEnds)
	p.finish(0)

	for _, websockets := range []string{"true", "false"} {
		r.env = []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + websockets}
		r.start("kubectl", "exec", "p", "--", "hello").finish(0, "ran hello")

		p = r.start("kubectl", "port-forward", "--address", "127.0.0.1", "p", ":80")
		conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(p.line()))
		r.must(err)
		fmt.Fprintln(conn, "ping")
		echo, err := bufio.NewReader(conn).ReadString('\n')
		r.must(err)
		r.wantIn(echo, "ping")
		r.must(conn.Close())
		r.must(p.cmd.Process.Signal(syscall.SIGINT))
		p.finish(0)
	}
}

// serveKubelet plays the node behind the real API server: it has a log that stays
// open, a command that says its name, and a port that echoes.
func serveKubelet(w http.ResponseWriter, req *http.Request, logEnds <-chan struct{}) {
	if strings.HasPrefix(req.URL.Path, "/containerLogs/") {
		fmt.Fprintln(w, "a line of log")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-logEnds:
		case <-req.Context().Done():
		}
		return
	}
	if _, err := httpstream.Handshake(req, w, []string{"v4.channel.k8s.io", "portforward.k8s.io"}); err != nil {
		return
	}
	streams := make(chan httpstream.Stream, 8)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, req, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() { <-replied; streams <- stream }()
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close() //nolint:errcheck // The client has gone.
	for {
		select {
		case <-conn.CloseChan():
			return
		case stream := <-streams:
			switch stream.Headers().Get(corev1.StreamType) {
			case corev1.StreamTypeStdout:
				fmt.Fprintln(stream, "ran", req.URL.Query().Get("command"))
			case corev1.StreamTypeData:
				_, _ = io.Copy(stream, stream)
			}
			_ = stream.Close()
		}
	}
}
