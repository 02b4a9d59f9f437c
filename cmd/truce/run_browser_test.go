//go:build external && linux

package main

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func init() { runCases["the report in a browser"] = testRunReport }

// testRunReport saves a picture of the page if TRUCE_SCREENSHOT names a file.
func testRunReport(r *runRig) {
	const markup = `<img src=x><b id=hit>`
	ctx := r.t.Context()
	p, c := r.lend("--merge", "--report", "report.html")
	maps, secrets := c.CoreV1().ConfigMaps(r.Namespace), c.CoreV1().Secrets(r.Namespace)
	wantConflict := func(err error) {
		if !apierrors.IsConflict(err) {
			r.t.Fatalf("got %v, want a conflict", err)
		}
	}
	m, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"color": "red"}}, metav1.CreateOptions{})
	r.must(err)
	r.edit(m.DeepCopy(), "kubectl-label", `{"metadata": {"labels": {"team": "payments"}}}`)
	m.Data["size"] = "large"
	m, err = maps.Update(ctx, m, metav1.UpdateOptions{})
	r.must(err)
	r.edit(m.DeepCopy(), markup, fmt.Sprintf(`{"data": {"color": %q}}`, markup))
	r.edit(m.DeepCopy(), "kubectl-label", `{"metadata": {"labels": {"team": "search"}}}`)
	m.Data["color"] = "green"
	_, err = maps.Update(ctx, m, metav1.UpdateOptions{})
	wantConflict(err)

	secret, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": "hunter2"}}, metav1.CreateOptions{})
	r.must(err)
	r.edit(secret.DeepCopy(), "vault", `{"stringData": {"password": "hunter3"}}`)
	secret.Data["password"] = []byte("hunter4")
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	wantConflict(err)
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	wantConflict(err)

	r.edit(m.DeepCopy(), "backup", `{"metadata": {"finalizers": ["a.io/backup"]}}`)
	_, err = maps.Patch(ctx, m.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": ["a.io/mine"]}}`), metav1.PatchOptions{})
	r.must(err)
	r.must(r.Client.Delete(ctx, m))
	_, err = maps.Get(ctx, m.Name, metav1.GetOptions{})
	r.must(err)
	output := p.finish(0, `4 conflicts \(1 merged\)`, "the report is in report.html")
	source, err := os.ReadFile(r.path("report.html"))
	r.must(err)
	if told := output + string(source); strings.Contains(told, "hunter") || strings.Contains(told, "aHVudGVy") {
		r.t.Error("a Secret's value is in the report or the output")
	}

	b := r.openBrowser("file://" + r.path("report.html"))
	r.wantIn(b.eval(`[...document.querySelectorAll("section:first-of-type .writers span")].map(e => e.innerText).join()`), "^operator,kubectl-label,"+markup+",backup,another client$")
	r.wantIn(b.eval(`document.querySelectorAll("img, #hit, script, link, [src]").length + " " + document.querySelectorAll("path.join").length`), "^0 4$")
	r.wantIn(b.eval(`document.querySelector("#causes").innerText`), `3\s+spec-changed\s+The spec changed.*Read the object again`, `1\s+loss-prevented`)
	r.wantIn(b.eval(`document.querySelector("#conflicts").innerText`), `2\s+update of secrets\s+\S+/login\s+Not merged`)
	r.wantIn(b.eval(`document.querySelector("#losses").innerText`), `1\s+patch of configmaps.*"backup" changed metadata.finalizers`)
	r.wantIn(b.eval(`document.body.innerText`), `Lost updates: 0\. Losses prevented: 1\.`, `conflicts: 2, losses prevented: 1`)
	const shown = `[...document.querySelectorAll(".detail")].filter(e => e.checkVisibility()).map(e => e.innerText).join("")`
	r.wantIn(b.eval(shown), "^$")
	b.click("a.merged:has(+ a.deletion)")
	r.wantIn(b.eval(shown), `The other write: version \d+ by backup`)
	b.click("a.deletion")
	r.wantIn(b.eval(shown), "Deleted by another client", "deletionTimestamp")
	b.click("section:last-of-type a.lost")
	r.wantIn(b.eval(shown), `data.password\s+"\(hidden\)"\s+"\(hidden\)"`, "by vault")
	b.click("section:first-of-type a.lost")
	r.wantIn(b.eval(shown), `spec-changed`, `data.color\s+"red"\s+"green"`, `(?s)write that won: version \d+ by `+markup+`.*"red"\s+"`+markup)
	if path := os.Getenv("TRUCE_SCREENSHOT"); path != "" {
		picture, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", map[string]any{"captureBeyondViewport": true}).Get("data").Str)
		r.must(err)
		r.must(os.WriteFile(path, picture, 0o600))
	}
}

// A browser is one page of headless Chromium, driven by the DevTools protocol over pipes.
type browser struct {
	*runRig
	commands *os.File
	replies  *bufio.Reader
	session  string
	calls    int64
}

func (r *runRig) openBrowser(url string) *browser {
	theirCommands, commands, err := os.Pipe()
	r.must(err)
	replies, theirReplies, err := os.Pipe()
	r.must(err)
	profile, err := os.MkdirTemp("", "truce-chromium-")
	r.must(err)
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + profile, "--window-size=1100,1100", "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	cmd := exec.CommandContext(r.t.Context(), "chromium", args...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirCommands, theirReplies}, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	r.must(cmd.Start())
	r.must(theirCommands.Close())
	r.must(theirReplies.Close())
	r.t.Cleanup(func() {
		_ = cmd.Wait() // It is killed.
		os.RemoveAll(profile)
	})

	b := &browser{runRig: r, commands: commands, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", map[string]any{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", map[string]any{"targetId": target, "flatten": true}).Get("sessionId").Str
	b.call("Page.navigate", map[string]any{"url": url})
	b.await(`location.protocol == "file:" && document.readyState == "complete"`)
	return b
}

func (b *browser) call(method string, params map[string]any) gjson.Result {
	b.calls++
	command, err := json.Marshal(struct {
		ID      int64          `json:"id"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
		Session string         `json:"sessionId,omitempty"`
	}{b.calls, method, params, b.session})
	b.must(err)
	_, err = b.commands.Write(append(command, 0))
	b.must(err)
	for {
		text, err := b.replies.ReadString(0)
		b.must(err)
		if reply := gjson.Parse(text); reply.Get("id").Int() == b.calls {
			if reply.Get("error").Exists() || reply.Get("result.exceptionDetails").Exists() {
				b.t.Fatalf("%s: %s", method, text)
			}
			return reply.Get("result")
		}
	}
}

func (b *browser) eval(expression string) string {
	return b.call("Runtime.evaluate", map[string]any{"expression": expression}).Get("result.value").String()
}

func (b *browser) await(condition string) {
	b.Eventually(func() error {
		if b.eval(condition) != "true" {
			return fmt.Errorf("not yet: %s", condition)
		}
		return nil
	})
}

// click presses the mouse on the middle of a link.
func (b *browser) click(selector string) {
	link := fmt.Sprintf("document.querySelector(%q)", selector)
	box := gjson.Parse(b.eval(link + `.scrollIntoView({block: "center"}), JSON.stringify(` + link + ".getBoundingClientRect())"))
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", map[string]any{
			"type": event, "button": "left", "clickCount": 1,
			"x": box.Get("x").Num + box.Get("width").Num/2, "y": box.Get("y").Num + box.Get("height").Num/2,
		})
	}
	b.await(link + `.getAttribute("href") == location.hash`)
}
