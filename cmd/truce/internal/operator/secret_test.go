package operator

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSecretValuesLeaveOutPlainSettings(t *testing.T) {
	got := SecretValues(map[string]any{
		"data": map[string]any{"sslmode": "cHJlZmVy", "pin": "c2VzYW1l", "forgotten": "not base64"},
		"stringData": map[string]any{
			"admin-user": "admin", "port": "5432", "password": "postgres", "passport": "12345", "username": "u-7f3a9c", "token-name": "deploy",
		},
	})
	slices.Sort(got)
	if diff := cmp.Diff([]string{"12345", "deploy", "not base64", "postgres", "sesame", "u-7f3a9c"}, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestHide(t *testing.T) {
	values := []string{"admin", "admin\n", "hidden", "s3cr3t", "3t-and-more"}
	for _, c := range []struct{ text, template, want string }{
		{text: "{.data.admin-password} of the administrator, db_admin\n", want: "{.data.admin-password} of the administrator, db_admin\n"},
		{text: "admin. db://u:admin@host 'admin'\n", want: "(hidden). db://u:(hidden)@host '(hidden)'\n"},
		{text: `mysql -padmin "a\nadmin" a%20admin` + "\x1b[0;31madmin", want: `mysql -p(hidden) "a\n(hidden)" a%20(hidden)` + "\x1b[0;31m(hidden)"},
		{text: "xs3cr3tx s3cr3t-and-more", want: "x(hidden)x (hidden)"},
		{"Ask your admin.\nPassword: admin", "Ask your admin.\nPassword: {{ .Values.admin }}", "Ask your admin.\nPassword: (hidden)"},
		{"The admin of web has admin", "The admin of {{ name }} has {{ password }}", "The admin of web has (hidden)"},
		{"Use s3cr3t here", "Use s3cr3t here", "Use (hidden) here"},
	} {
		if got := Hide(c.text, values, c.template); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
