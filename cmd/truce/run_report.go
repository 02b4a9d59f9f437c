package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/record"
)

// A reportFile is replaced whole at each write, so that a failure costs no earlier
// report. A nil one does nothing.
type reportFile struct{ path string }

// newReportFile tries the folder before the run, so that a bad path costs no recording.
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
	r := &reportFile{path}
	temporary, err := r.createTemporary()
	if err != nil {
		return nil, fmt.Errorf("--report %q: %w", path, err)
	}
	defer os.Remove(temporary.Name())
	return r, temporary.Close()
}

func (r *reportFile) createTemporary() (*os.File, error) {
	temporary, err := os.CreateTemp(filepath.Dir(r.path), ".truce-report-")
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err // Its path is the temporary one.
	}
	return temporary, err
}

func (r *reportFile) write(recorder *record.Recorder, program string) error {
	return r.replace(func(w io.Writer) error { return recorder.WriteHTML(w, program) })
}

func (r *reportFile) replace(draw func(io.Writer) error) error {
	if r == nil {
		return nil
	}
	temporary, err := r.createTemporary()
	if err == nil {
		defer os.Remove(temporary.Name())
		w := bufio.NewWriter(temporary)
		err = errors.Join(draw(w), w.Flush(), temporary.Close())
	}
	if err == nil {
		err = os.Rename(temporary.Name(), r.path)
	}
	if err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return nil
}
