package registry

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
)

// Credentials returns the entries of a pull secret that are meant for image, the most specific first.
func Credentials(secret *corev1.Secret, image reference.Named) ([]authn.AuthConfig, error) {
	var (
		config struct{ Auths map[string]authn.AuthConfig }
		err    error
	)
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config)
	case corev1.SecretTypeDockercfg:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigKey], &config.Auths)
	default:
		return nil, fmt.Errorf("pull secret %s/%s has type %q", secret.Namespace, secret.Name, secret.Type)
	}
	if err != nil {
		// The decoder's error can quote the Secret.
		return nil, fmt.Errorf("pull secret %s/%s is not a Docker configuration", secret.Namespace, secret.Name)
	}
	var found []authn.AuthConfig
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(config.Auths))) {
		if covers(key, image) {
			found = append(found, config.Auths[key])
		}
	}
	return found, nil
}

// covers reports whether a key such as "https://*.example.com:5000/team" is for
// image. As for the kubelet, a star stands for part of one label of the host.
func covers(key string, image reference.Named) bool {
	host, prefix, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if host == "index.docker.io" {
		host = "docker.io"
	}
	prefix = strings.TrimSuffix(prefix, "/") + "/"
	prefix = strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(prefix, "v1/"), "v2/"), "/")
	parts := strings.NewReplacer(".", "/", ":", "/:")
	matched, _ := path.Match(parts.Replace(host), parts.Replace(reference.Domain(image))) // A malformed key covers nothing.
	return (matched || host == reference.Domain(image)) && strings.HasPrefix(reference.Path(image)+"/", prefix)
}
