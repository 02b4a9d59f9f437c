package proxy

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// client-go reads the file again once a minute, so the clock is a fake one and
// the requests stop short of the network.
func TestARotatedTokenFileIsReadAgain(t *testing.T) {
	// A kubeconfig's tokenFile also sets the token. --service-account-dir does not.
	for _, loaded := range []string{"first", ""} {
		synctest.Test(t, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "token")
			rotate := func(token string) {
				if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			var sent string
			cfg := &rest.Config{Host: "https://127.0.0.1", BearerToken: loaded, BearerTokenFile: file}
			cfg.Wrap(func(http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					sent = req.Header.Get("Authorization")
					return Respond(http.StatusOK, "text/plain", nil), nil
				})
			})
			rotate("first")
			u, err := newUpstream(cfg)
			if err != nil {
				t.Fatal(err)
			}
			for _, token := range []string{"first", "second"} {
				rotate(token)
				time.Sleep(time.Minute)
				for _, upgrade := range []string{"", "websocket"} {
					req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/version", nil)
					req.Header.Set("Upgrade", upgrade)
					resp, err := u.send(&Request{HTTP: req})
					if err != nil {
						t.Fatal(err)
					}
					_ = resp.Body.Close()
					if sent != "Bearer "+token {
						t.Errorf("with Upgrade %q, sent %q, want the token %q", upgrade, sent, token)
					}
				}
			}
		})
	}
}
