//go:build unix

package ansible

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	mergePatch = "application/merge-patch+json"
	applyPatch = "application/apply-patch+yaml"

	succeeds = `{"event":"host","host":"localhost","counts":{"ok":3,"changed":1,"skipped":2}}` + "\n" + `{"event":"end"}`
)

func fails(task, message string) string {
	return fmt.Sprintf(`{"event":"failed","host":"localhost","task":%q,"message":%q}
{"event":"host","host":"localhost","counts":{"failures":1}}
{"event":"end"}`, task, message)
}

// startPuppets runs an operator whose ansible-playbook only passes on the events
// that the test gives it. The test makes the playbook's requests, and so decides
// what happens between them.
func (r *rig) startPuppets(keys string) {
	r.t.Helper()
	dir := r.t.TempDir()
	writeFile(r.t, filepath.Join(dir, "play.yml"), "")
	var err error
	r.options.tempRoot = dir
	r.options.program, err = filepath.Abs("testdata/puppet.sh")
	must(r.t, err)
	r.startFile(writeFile(r.t, filepath.Join(dir, "watches.yaml"),
		fmt.Sprintf("- {group: %q, version: v1, kind: %s, playbook: play.yml, %s}", r.kind.Group, r.kind.Kind, keys)))
}

// A puppet is one run in progress.
type puppet struct {
	*rig
	input  string
	events *os.File
	host   string
	client *http.Client
}

// next waits for a run of the named resource.
func (r *rig) next(name string) *puppet {
	r.t.Helper()
	p := &puppet{rig: r}
	var pipe string
	r.Eventually(func() (err error) {
		pipe = r.waiting(name)
		p.input = filepath.Dir(pipe)
		p.events, err = os.OpenFile(pipe, os.O_WRONLY, 0)
		return err
	})
	r.t.Cleanup(func() { _ = p.events.Close() })
	must(r.t, os.Remove(pipe))
	cfg, err := clientcmd.BuildConfigFromFlags("", filepath.Join(p.input, "kubeconfig"))
	must(r.t, err)
	cfg.UserAgent, p.host = "OpenAPI-Generator/22.6.0/python", cfg.Host
	p.client, err = rest.HTTPClientFor(cfg)
	must(r.t, err)
	return p
}

// waiting returns the pipe of a run that the test has yet to take, or "".
func (r *rig) waiting(name string) string {
	r.t.Helper()
	pipes, _ := filepath.Glob(filepath.Join(r.options.tempRoot, "*", string(r.get(r.kind, name).GetUID())+"-*", "events"))
	return strings.Join(pipes, " ")
}

// idle fails if the resource is run again once the operator has gone quiet.
func (r *rig) idle(name string) {
	r.t.Helper()
	r.GoesQuiet()
	if r.waiting(name) != "" {
		r.t.Errorf("%s is being run again", name)
	}
}

func (p *puppet) finish(events string) {
	p.t.Helper()
	_, err := p.events.WriteString(events + "\n")
	must(p.t, err)
	must(p.t, p.events.Close())
}

func (p *puppet) read(name string) string {
	p.t.Helper()
	data, err := os.ReadFile(filepath.Join(p.input, name))
	must(p.t, err)
	return string(data)
}

type reply struct {
	untyped
	code   int
	cached bool
}

// send puts the namespace for ~ in path. headers are names and values in turn.
func (p *puppet) send(method, path, body string, headers ...string) reply {
	p.t.Helper()
	got, err := p.try(method, path, body, headers...)
	must(p.t, err)
	return got
}

func (p *puppet) try(method, path, body string, headers ...string) (reply, error) {
	req, err := http.NewRequestWithContext(p.t.Context(), method, p.host+strings.ReplaceAll(path, "~", "namespaces/"+p.Namespace), strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	got := reply{code: resp.StatusCode, cached: resp.Header.Get("X-Cache") == "HIT"}
	data, err := io.ReadAll(resp.Body)
	if err == nil {
		err = json.Unmarshal(data, &got.Object)
	}
	return got, err
}

func (p *puppet) patch(path, contentType, body string) reply {
	p.t.Helper()
	return p.send(http.MethodPatch, path, body, "Content-Type", contentType)
}

// setStatus makes the requests of k8s_status: a read, then a merge patch of the
// whole object, version and all.
func (p *puppet) setStatus(name string, change func(status values)) reply {
	p.t.Helper()
	path := "/apis/test.example.com/v1/~/shops/" + name
	read := p.send(http.MethodGet, path, "")
	change(read.Object["status"].(values))
	body, err := json.Marshal(read.Object)
	must(p.t, err)
	return p.patch(path+"/status", mergePatch, string(body))
}

// warm has the operator cache a resource.
func (p *puppet) warm(path string) {
	p.t.Helper()
	p.Eventually(func() error {
		if !p.send(http.MethodGet, path, "").cached {
			return fmt.Errorf("%s is not cached", path)
		}
		return nil
	})
}

func configMap(name, color string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"labels":{"color":%q}}}`, name, color)
}

func (r reply) names() []string {
	names := []string{}
	items, _ := r.Object["items"].([]any)
	for _, item := range items {
		names = append(names, (&untyped{Object: item.(values)}).GetName())
	}
	return names
}
