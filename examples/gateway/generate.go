// Package gateway is the root of the gateway operator, whose command is in cmd.
// "go generate" here remakes its deep copies, CRDs and role.
package gateway

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd rbac:roleName=gateway-operator paths=./... output:crd:dir=config/crd/bases
