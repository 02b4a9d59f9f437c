//go:build unix && external

package docs

func init() { tags["external"] = true }
