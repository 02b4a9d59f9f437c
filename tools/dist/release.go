package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/truce-k8s/truce/tools/internal/heartbeat"
)

const (
	command        = "./cmd/truce"
	versionPackage = "github.com/truce-k8s/truce/cmd/truce/internal/version"
)

var (
	versionForm = regexp.MustCompile(`^\w[\w.+-]*$`)
	targetForm  = regexp.MustCompile(`^\w+/\w+$`)
	// zipEpoch is the earliest time that a zip file can hold.
	zipEpoch = time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// A release is one state of the source.
type release struct {
	dir, version, commit string
	// time is given to every file.
	time time.Time
}

func newRelease(ctx context.Context, dir, version string) (release, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return release{}, err
	}
	// Source without git is built all the same, and its binary says so.
	git := func(args ...string) string {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err != nil {
			return ""
		}
		out, _ := exec.CommandContext(ctx, "git", append([]string{"-C", dir}, args...)...).Output()
		return strings.TrimSpace(string(out))
	}
	r := release{
		dir:     dir,
		version: cmp.Or(version, git("describe", "--tags", "--always", "--dirty"), "devel"),
		commit:  git("describe", "--exclude=*", "--always", "--abbrev=40", "--dirty"),
		time:    zipEpoch,
	}
	if committed, err := time.Parse(time.RFC3339, git("log", "-1", "--format=%cI")); err == nil {
		r.time = committed.UTC()
	}
	if !versionForm.MatchString(r.version) {
		return release{}, fmt.Errorf("the version %q cannot be part of a file's name: give one such as v1.2.3", r.version)
	}
	return r, nil
}

// archive builds the command for target, in the folder work, and packs it.
func (r release) archive(ctx context.Context, target, work string, progress io.Writer) (name string, content []byte, err error) {
	goos, goarch, _ := strings.Cut(target, "/")
	monitor := heartbeat.Start(progress, "building for "+target)
	defer monitor.Stop()
	goCommand := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir, cmd.Stderr = r.dir, monitor.Watch(progress)
		// GOFLAGS is not left empty, as the go command would then read it from its own settings.
		cmd.Env = append(cmd.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0",
			"GOWORK=off", "GOFLAGS=-mod=readonly -buildvcs=false")
		out, err := cmd.Output()
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("go %s: %w", args[0], err))
		}
		return bytes.TrimSpace(out), nil
	}

	binary, suffix, pack := "truce", ".tar.gz", packTar
	if goos == "windows" {
		binary, suffix, pack = "truce.exe", ".zip", packZip
	}
	built := filepath.Join(work, binary)
	defer os.Remove(built)
	stamp := fmt.Sprintf("-s -w -X %[1]s.version=%[2]s -X %[1]s.commit=%[3]s", versionPackage, r.version, r.commit)
	if _, err := goCommand("build", "-trimpath", "-ldflags", stamp, "-o", built, command); err != nil {
		return "", nil, err
	}
	program, err := os.ReadFile(built)
	if err != nil {
		return "", nil, err
	}
	files, err := r.documents()
	if err != nil {
		return "", nil, err
	}
	notices, err := thirdPartyNotices(goCommand)
	if err != nil {
		return "", nil, err
	}
	files = append(files, file{"THIRD_PARTY_LICENSES", 0o644, notices}, file{binary, 0o755, program})

	folder := fmt.Sprintf("truce_%s_%s_%s", r.version, goos, goarch)
	for i := range files {
		files[i].name = folder + "/" + files[i].name
	}
	content, err = pack(files, r.time)
	return folder + suffix, content, err
}

func (r release) documents() ([]file, error) {
	names := []string{"LICENSE", "README.md"}
	pages, err := os.ReadDir(filepath.Join(r.dir, "docs"))
	if err != nil {
		return nil, err
	}
	for _, page := range pages {
		if ext := filepath.Ext(page.Name()); ext == ".md" || ext == ".svg" {
			names = append(names, "docs/"+page.Name())
		}
	}
	var files []file
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(r.dir, name))
		if err != nil {
			return nil, err
		}
		files = append(files, file{name, 0o644, content})
	}
	return files, nil
}
