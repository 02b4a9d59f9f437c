// Package helm runs the watches that name a chart.
//
// Helm's SDK loads and renders charts and gives releases their format. The steps
// of an install, upgrade or uninstall are taken here, because the SDK's actions
// cannot be resumed once interrupted, hold a worker for as long as a hook runs,
// and read from the server at every step.
//
// What must hold, wherever the process is killed:
//
//   - An object is created only after a stored revision names it, and a revision
//     is dropped or overwritten only after the objects that it alone names are gone.
//   - Every step can be repeated. A revision's annotations say which is next.
//   - An attempt that fails leaves at most one revision after the deployed one.
//     The next attempt takes its number.
//
// What is kept in memory only saves requests.
package helm
