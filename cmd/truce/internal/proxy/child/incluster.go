package child

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
)

// InClusterDir is where every client library looks for a Pod's credentials.
const InClusterDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// marker tells files that a killed run left behind from real credentials.
const marker = ".truce"

// ServiceAccount is like rest.InClusterConfig for credentials that are mounted at
// dir. The token is read again as it rotates. It also returns the Pod's namespace.
func ServiceAccount(dir string) (*rest.Config, string, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, "", errors.New("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set, so this is not a Pod")
	}
	namespace, err := os.ReadFile(filepath.Join(dir, "namespace"))
	if err != nil {
		return nil, "", fmt.Errorf("reading the service account: %w", err)
	}
	return &rest.Config{
		Host:            "https://" + net.JoinHostPort(host, port),
		BearerTokenFile: filepath.Join(dir, "token"),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "ca.crt")},
	}, strings.TrimSpace(string(namespace)), nil
}

// WriteServiceAccount puts cfg's token and authority into dir, as the kubelet
// would. It replaces no files but its own. remove takes them away again.
func WriteServiceAccount(dir string, cfg *rest.Config, namespace string) (remove func(), err error) {
	files := []struct{ name, content string }{{marker, ""}, {"ca.crt", string(cfg.CAData)}, {"namespace", namespace}, {"token", cfg.BearerToken}}
	remove = func() {
		for i := range files {
			os.Remove(filepath.Join(dir, files[len(files)-1-i].name))
		}
	}
	if _, err := os.Lstat(filepath.Join(dir, marker)); err == nil {
		remove()
	}
	for _, file := range files {
		if _, err := os.Lstat(filepath.Join(dir, file.name)); err == nil {
			return nil, fmt.Errorf("%s already has a %s: mount an emptyDir there, and the real service account elsewhere for --service-account-dir", dir, file.name)
		}
	}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(dir, file.name), []byte(file.content), 0o600); err != nil {
			remove()
			return nil, fmt.Errorf("%s must be a writable folder, such as an emptyDir: %w", dir, err)
		}
	}
	return remove, nil
}
