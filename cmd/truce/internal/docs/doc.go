// Package docs holds the Markdown pages to the code. It has only tests, and they
// fail on a fenced block that nothing accounts for. To add a block:
//
//   - sh: give each line a step in scenes_test.go or, if no test can run it, an
//     entry in unrun_test.go.
//   - go, diff: put the same lines in a Test, or in an Example that runs.
//   - text, or no language: say in samples_test.go how to get that output.
//   - yaml: watches, Pods and alerts are known by their shape, in data_test.go.
//   - json: nothing more is needed.
package docs
