//go:build unix

package docs

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
)

func inCheckout(term *terminal) { term.enter(".") }

// projectBesideCheckout is an operator's module, with ../truce.
func projectBesideCheckout(term *terminal) {
	checkout, err := filepath.Abs(root)
	term.must(errors.Join(err, os.Symlink(checkout, term.path("../truce"))))
	term.write("go.mod", "module example.com/operator\n\ngo 1.26.0\n")
	term.write("go.sum", term.read("../truce/go.sum")) // Spares the checksum database.
	term.write("main.go", "package main\n\nimport _ \""+module+"\"\n")
}

func suiteThatNeedsAssets(term *terminal) {
	// From the suite's folder this leads nowhere, so only the printed path can serve.
	term.output(`ln -s "$KUBEBUILDER_ASSETS" assets`)
	term.env = append(term.env, "KUBEBUILDER_ASSETS=assets")
	term.write("go.mod", "module example.com/operator\n\ngo 1.26\n")
	term.write("suite/suite_test.go", `package suite

import ("os"; "os/exec"; "testing")

func TestEtcdRuns(t *testing.T) {
	if err := exec.Command(os.Getenv("KUBEBUILDER_ASSETS")+"/etcd", "--version").Run(); err != nil {
		t.Fatal(err)
	}
}
`)
}

const (
	operatorLog = `{"level":"error","controller":"web","namespace":"shop","error":"Operation cannot be fulfilled on pods \"web-0\": the object has been modified"}` + "\n"
	auditLog    = `{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","auditID":"1","stage":"ResponseComplete","verb":"update",` +
		`"user":{"username":"operator"},"objectRef":{"resource":"configmaps","namespace":"shop","name":"settings","apiVersion":"v1"},` +
		`"responseStatus":{"status":"Failure","reason":"Conflict","code":409,"message":"Operation cannot be fulfilled on configmaps \"settings\": the object has been modified"},` +
		`"requestReceivedTimestamp":"2026-03-04T10:15:01.000000Z","stageTimestamp":"2026-03-04T10:15:01.010000Z"}` + "\n"
)

func writeLogs(term *terminal) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(operatorLog))
	term.must(errors.Join(err, w.Close()))
	term.write("operator.log", operatorLog)
	term.write("operator.log.gz", packed.String())
	term.write("audit.log", auditLog)
}

// installStockOperator stands for the reader's operator, under each name that the
// pages give it. It reads the Widget, prints "installing", and writes it when its
// input ends. Its status is 3 if a write fails.
func installStockOperator(term *terminal) {
	term.connect()
	term.create("admin", widget)
	term.program("kopf", "exec stock long-task "+term.namespace)
	term.write("manager", term.read("~/bin/kopf"))
}

func labelWidget(term *terminal, _ *process) {
	term.patch("kubectl-label", term.object(widget), `{"metadata": {"labels": {"team": "payments"}}}`)
}

func inOperatorOf(runtime string) func(*terminal) {
	return func(term *terminal) {
		term.connect()
		term.copy("examples/"+runtime, ".")
	}
}
