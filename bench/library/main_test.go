package main

import (
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testServer(t testing.TB) *server {
	s, err := startServer(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, s.stop()) })
	return s
}
