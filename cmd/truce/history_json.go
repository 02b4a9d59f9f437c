package main

import (
	"fmt"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/safe"
)

// historyStartJSON is the first line of history -o json.
type historyStartJSON struct {
	Event  string      `json:"event"`
	Reason history.End `json:"reason"`
}

// historyStepJSON is each further line.
type historyStepJSON struct {
	Event   history.Event `json:"event"`
	Version string        `json:"resourceVersion"`
	authorJSON
	Inferred bool            `json:"inferred,omitempty"`
	Changes  []changeJSON    `json:"changes,omitempty"`
	Fights   []history.Fight `json:"fights,omitempty"`
	Loop     *history.Loop   `json:"hotLoop,omitempty"`
}

// historyOwnersJSON is each line of history --owners -o json.
type historyOwnersJSON struct {
	Field  string       `json:"field"`
	Owners []authorJSON `json:"owners"`
}

type authorJSON struct {
	Manager     string    `json:"manager"`
	Operation   string    `json:"operation,omitempty"`
	Subresource string    `json:"subresource,omitempty"`
	Time        time.Time `json:"time,omitzero"`
}

type changeJSON struct {
	Field string `json:"field"`
	// Before and After are nil where there is no field, which is not the same as null.
	Before *any `json:"before,omitempty"`
	After  *any `json:"after,omitempty"`
}

func newChangeJSON(c merge.Change) changeJSON {
	change := changeJSON{Field: c.Path.String()}
	if c.Op != merge.Added {
		change.Before = &c.Before
	}
	if c.Op != merge.Removed {
		change.After = &c.After
	}
	return change
}

func jsonLine[T any](s *screen, v T) error {
	data, err := safe.JSON(v, "", "")
	if err != nil {
		return err
	}
	fmt.Fprintf(s, "%s\n", data)
	return s.Flush()
}
