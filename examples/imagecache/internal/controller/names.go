package controller

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/distribution/reference"
)

// maxSource is the CRD's limit on sourceImage.
const maxSource = 1024

// canonical spells an image as the container runtime resolves it, so that nginx
// and docker.io/library/nginx:latest are one. A bad reference stays as it is, and
// gets a CachedImage whose status says what is wrong.
func canonical(image string) string {
	if named, err := reference.ParseDockerRef(image); err == nil {
		image = named.String()
	}
	return fmt.Sprintf("%.*s", maxSource, image)
}

var separators = regexp.MustCompile(`[^a-z0-9]+`)

// objectName is valid for an object and for a repository. Its start is for people.
// Its digest tells apart what reads alike there, such as a/b-c, a-b/c and a/b:C.
func objectName(source string) string {
	readable := strings.Trim(fmt.Sprintf("%.80s", separators.ReplaceAllString(strings.ToLower(source), "-")), "-")
	return fmt.Sprintf("%s-%.16x", cmp.Or(readable, "image"), sha256.Sum256([]byte(source)))
}
