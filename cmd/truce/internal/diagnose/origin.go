package diagnose

import (
	"regexp"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// signs are what records show of a failed write, beyond the server's message.
type signs uint32

const (
	serverMessage      signs = 1 << iota // the log has a message, not only a status
	pinned                               // kubectl sent a manifest that has a resourceVersion
	creating                             // the record speaks of creating something
	inOperator                           // controller-runtime's logger wrote the record
	byElector                            // client-go's leader election wrote it
	byProxy                              // `truce run` wrote it
	observed                             // the library wrote it, of a write that it would have merged
	returned                             // the error ended a reconcile
	requeued                             // truce.Reconciler took the error
	loggedByReconciler                   // the reconciler's own code logged the error
	besideTruce                          // other records of the process are Truce's
	lasting                              // the conflict went on for longer than a cache lags

	// These say only that the record has a phrase.
	saysPatch
	saysVersion
	saysComponent
	saysOtherThanGo
	saysWriter // shifted left by the writer's place in writers
)

func (s signs) has(sign signs) bool { return s&sign != 0 }

var phrases = func() *phraseIndex {
	var x phraseIndex
	x.add(returned|inOperator, "Reconciler error")
	x.add(requeued, "Requeueing after a")
	x.add(observed, "would have been merged")
	x.add(byProxy, "truce: 409 on")
	x.add(byElector, "leaderelection.go", "leaderelection/")
	x.add(saysPatch, "error when applying patch")
	x.add(saysVersion, `"resourceVersion":"`)
	x.add(saysComponent, componentPhrases...)
	for i, w := range writers {
		sign := saysWriter << i
		if w.writer != Go {
			sign |= saysOtherThanGo
		}
		x.add(sign, w.phrases...)
	}
	return &x
}()

// origin is what a record shows of the write that failed.
type origin struct {
	writer Writer
	signs
	// call is the same for the records of one log call in one reconcile.
	call uint64
}

var createWords = regexp.MustCompile(`(?i)creat(?:e|ing)|installation|post at`)

func originOf(c logscan.Conflict) origin {
	text := c.Text
	if c.Request != nil {
		text = c.Request.Agent
	}
	o := origin{signs: phrases.find(text)}
	if o.has(saysPatch) && o.has(saysVersion) {
		o.signs |= pinned
	}
	if strings.Contains(text, "resourcequotas") && createWords.MatchString(text) {
		o.signs |= creating
	}
	if c.Controller.Kind != "" || c.ReconcileID != "" {
		o.signs |= inOperator
	}
	if c.ReconcileID != "" {
		o.call = hashWithoutDigits(text)
		if !o.has(returned | requeued | observed) {
			o.signs |= loggedByReconciler
		}
	}
	o.writer = writerOf(c, o.signs)
	return o
}

// hashWithoutDigits leaves out what differs between two records of one call: the
// time, and the number of the try.
func hashWithoutDigits(text string) (hash uint64) {
	for i := range len(text) {
		if c := text[i]; c < '0' || c > '9' {
			hash = hash*31 + uint64(c)
		}
	}
	return hash
}
