// Package trucetest makes an operator's races happen on demand, on a real API server.
//
// In envtest a watch lags by almost nothing and no request fails, so stale
// reads, conflicts and lost responses show only in production. This package
// puts a faulty network between the operator and the server. It works with any
// client built from a [k8s.io/client-go/rest.Config], with or without Truce.
//
// Declare one [Cluster] for the test binary, and take an [Env] from it in each test:
//
//	var cluster = &trucetest.Cluster{Scheme: scheme, CRDPaths: []string{"testdata/crds"}}
//
//	func TestMain(m *testing.M) {
//		defer cluster.Stop()
//		m.Run()
//	}
//
// The code under test connects through [Env.Config], where faults are injected
// and requests counted. The test itself, and any rival writer that it plays,
// uses [Env.Client], which sees the server as it is.
//
// Whatever waits gives up after [Env.Timeout] and fails the test. Like t.Fatal,
// such methods are for the test's own goroutine.
package trucetest
