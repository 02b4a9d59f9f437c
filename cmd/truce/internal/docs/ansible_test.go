//go:build unix && ansible

package docs

func init() { tags["ansible"] = true }
