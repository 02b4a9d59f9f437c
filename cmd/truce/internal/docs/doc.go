// Package docs tests the repository's Markdown pages. It finds them by itself, so a
// new page or block needs no change here.
//
//   - Relative links lead to a file, and to a heading of it if they name one.
//   - Blocks of go, and the new side of blocks of diff, pass the type checker.
//   - The library has each message that the troubleshooting page lists.
//   - The commands in the README's sh blocks succeed.
//
// The pages are outside this module, where Go's test cache does not see them change.
// "make docs" runs the quick tests without the cache.
package docs
