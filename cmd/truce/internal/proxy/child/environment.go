package child

import (
	"net"
	"slices"
	"strings"
)

// Environment returns env for a child that is to use kubeconfig. address is the
// proxy's for a child that is to find it as the in-cluster server, or else empty.
// Then the in-cluster variables are removed: many clients try them first, and
// would pass the proxy by without a word.
func Environment(env []string, kubeconfig, address string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"KUBECONFIG", "KUBERNETES_MASTER", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"}, name)
	})
	env = append(env, "KUBECONFIG="+kubeconfig)
	if host, port, err := net.SplitHostPort(address); err == nil {
		env = append(env, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port)
	}
	return bypassHTTPProxy(env)
}

// bypassHTTPProxy exempts loopback, which only Go's clients do by themselves.
func bypassHTTPProxy(env []string) []string {
	proxied, exempt := false, []string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		switch name = strings.ToUpper(name); {
		case value == "":
		case name == "HTTPS_PROXY" || name == "HTTP_PROXY" || name == "ALL_PROXY":
			proxied = true
		case name == "NO_PROXY" && !slices.Contains(exempt, value):
			exempt = append(exempt, value)
		}
	}
	if !proxied || slices.Contains(exempt, "*") {
		return env
	}
	list := strings.Join(append(exempt, "127.0.0.1"), ",")
	return append(env, "NO_PROXY="+list, "no_proxy="+list) // os/exec takes the last of a name.
}
