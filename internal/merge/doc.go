// Package merge decides whether two writes to one Kubernetes object conflict,
// and combines them where they do not. It does no I/O and reads no clock.
//
// [Diff] turns two versions into changes, [Merge] compares one writer's changes
// with another's by a fixed table, and a [Refusal] says why they may not be
// combined. A refusal costs a retry and a wrong merge corrupts state, so every
// doubt is a refusal.
//
// No function here changes its arguments, and no message holds a field's value.
package merge
