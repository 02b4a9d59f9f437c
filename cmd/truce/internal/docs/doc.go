// Package docs holds the topics of "truce help", which are the formats and limits that
// the manual leaves out, and tests the repository's Markdown pages:
//
//   - Relative links lead to a file, and to a heading of it if they name one.
//   - Blocks of go, and the new side of blocks of diff, pass the type checker.
//   - Quoted messages, rules, metrics and conditions are in a string of the source.
//   - Each block of output is printed by the command that a test runs for its page.
//   - The commands in the README's sh blocks succeed.
//
// The pages are outside this module, where Go's test cache does not see them change.
// "make docs" runs the quick tests without the cache.
package docs
