package main

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/internal/safe"
)

// explainJSON is what explain -o json prints.
type explainJSON struct {
	Conflicts []diagnose.Entry `json:"conflicts"`
	diagnose.Report
}

// jsonStream prints an explainJSON item by item, since a log can hold more
// conflicts than memory.
type jsonStream struct {
	out     *screen
	started bool
	err     error
}

const itemIndent = "    "

// frame returns the text before the conflicts, between them and the groups, and
// after the groups.
func (j *jsonStream) frame(report diagnose.Report) (head, middle, tail []byte) {
	report.Groups = []diagnose.Group{}
	data, err := safe.JSON(explainJSON{[]diagnose.Entry{}, report}, "", "  ")
	j.err = cmp.Or(j.err, err)
	head, data, _ = bytes.Cut(data, []byte("[]"))
	middle, tail, _ = bytes.Cut(data, []byte("[]"))
	return head, middle, tail
}

func (j *jsonStream) add(entry diagnose.Entry) {
	if j.started {
		fmt.Fprint(j.out, ",")
	}
	j.start()
	j.item(safe.JSON(entry, "", ""))
}

func (j *jsonStream) start() {
	if !j.started {
		head, _, _ := j.frame(diagnose.Report{})
		fmt.Fprintf(j.out, "%s[", head)
		j.started = true
	}
}

func (j *jsonStream) item(data []byte, err error) {
	j.err = cmp.Or(j.err, err)
	fmt.Fprintf(j.out, "\n%s%s", itemIndent, data)
}

// finish leaves errors of writing to the screen's Flush.
func (j *jsonStream) finish(report diagnose.Report) error {
	j.start()
	_, middle, tail := j.frame(report)
	fmt.Fprintf(j.out, "\n  ]%s[", middle)
	for i, g := range report.Groups {
		if i > 0 {
			fmt.Fprint(j.out, ",")
		}
		j.item(safe.JSON(g, itemIndent, "  "))
	}
	fmt.Fprintf(j.out, "\n  ]%s\n", tail)
	return j.err
}
