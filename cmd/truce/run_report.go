package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/record"
)

// A reportFile is made before the run, so that a bad path costs no recording,
// and takes its name after it, so that a failed run costs no earlier report.
// A nil one does nothing.
type reportFile struct {
	path      string
	temporary *os.File
}

func newReportFile(path string) (*reportFile, error) {
	if path == "" {
		return nil, nil
	}
	// Also catches a forgotten file name, which would make the command the report.
	if ext := filepath.Ext(path); ext != ".html" && ext != ".htm" {
		return nil, fmt.Errorf("--report %q: the file's name must end in .html", path)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("--report %q: not a regular file", path)
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".truce-report-")
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err // Its path is the temporary one.
	}
	if err != nil {
		return nil, fmt.Errorf("--report %q: %w", path, err)
	}
	return &reportFile{path, temporary}, nil
}

func (r *reportFile) write(recorder *record.Recorder, program string) error {
	if r == nil {
		return nil
	}
	w := bufio.NewWriter(r.temporary)
	err := errors.Join(recorder.WriteHTML(w, program), w.Flush(), r.temporary.Close())
	if err == nil {
		err = os.Rename(r.temporary.Name(), r.path)
	}
	if err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return nil
}

func (r *reportFile) discard() {
	if r != nil {
		_ = r.temporary.Close() // write may have.
		os.Remove(r.temporary.Name())
	}
}
