package registry

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

func TestCredentialsGoOnlyWhereTheyAreMeant(t *testing.T) {
	for _, test := range []struct {
		key, image string
		want       bool
	}{
		{"https://index.docker.io/v1/", "nginx", true},
		{"docker.io", "example.com/nginx", false},
		{"*.example.com", "eu.example.com/app", true},
		{"*.example.com", "a.eu.example.com/app", false},
		{"example.com", "example.com:5000/app", false},
		{"example.com/team", "example.com/team/app", true},
		{"example.com/team", "example.com/team2/app", false},
	} {
		image, err := reference.ParseDockerRef(test.image)
		if err != nil {
			t.Fatal(err)
		}
		if got := covers(test.key, image); got != test.want {
			t.Errorf("%s covers %s: %v", test.key, test.image, got)
		}
	}
}

func TestABrokenSecretIsNotQuoted(t *testing.T) {
	secret := &corev1.Secret{Type: corev1.SecretTypeDockercfg, Data: map[string][]byte{corev1.DockerConfigKey: []byte(`{"example.com": #}`)}}
	if _, err := Credentials(secret, nil); err == nil || strings.Contains(err.Error(), "#") {
		t.Errorf("got %v", err)
	}
}
