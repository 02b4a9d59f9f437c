// Package imagecache is the root of the image cache, whose command is in cmd.
// "go generate" here remakes its deep copies, CRDs and role.
package imagecache

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd rbac:roleName=image-cache paths=./... output:crd:dir=config/crd/bases
