// Package helm runs the watches that name a chart.
//
// It deploys what operator-sdk's helm-operator would, and so follows Helm 3.18.
// Helm's SDK loads and renders charts and gives releases their format. Its actions
// and its Kubernetes client are not used: they cannot be resumed once interrupted,
// hold a worker for as long as a hook runs, and read each object several times.
//
// A handler lives as long as the operator, and a state as long as its resource.
// The rest is made for one reconcile:
//
//	reconcile     retries, drift and status
//	releaser      the steps of an install, upgrade, rollback and uninstall, made of:
//	renderer      chart and values to manifest, and whether a stored one is current
//	history       the revisions, in Helm's Secrets
//	objectClient  a manifest's objects on the server
//	hookRun       the hooks of one event
//
// deletion.go has the rule for what may be deleted, and data.go says what counts as data.
//
// What must hold, wherever the process is killed:
//
//   - An object is created only after a stored revision names it, and a revision
//     is dropped or overwritten only after the objects that it alone names are gone or disowned.
//   - Every step can be repeated. A revision's annotations say which is next.
//   - An attempt that fails leaves at most one revision after the deployed one.
//     The next attempt takes its number.
//
// What is kept in memory only saves requests.
package helm
