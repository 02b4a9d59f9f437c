package docs

import (
	"embed"
	"io/fs"
	"path"
	"strings"

	"github.com/spf13/cobra"
)

// Each file is a topic. Its first line is the summary that "truce help" lists.
//
//go:embed topics/*.txt
var topics embed.FS

// Topics returns the reference pages of "truce help TOPIC", as commands that run nothing.
func Topics() (commands []*cobra.Command) {
	// The pattern is valid and the files are in the binary, so neither call can fail.
	names, _ := fs.Glob(topics, "topics/*.txt")
	for _, name := range names {
		text, _ := topics.ReadFile(name)
		summary, _, _ := strings.Cut(string(text), "\n")
		commands = append(commands, &cobra.Command{Use: strings.TrimSuffix(path.Base(name), ".txt"), Short: summary, Long: string(text)})
	}
	return commands
}
