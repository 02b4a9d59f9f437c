#!/usr/bin/env bash
# requirements.sh VERSION fails if the library's go.mod has a Go version, a module
# or a version of one that controller-runtime VERSION does not select for itself.
set -euo pipefail
cd "$(dirname "$0")/.."

runtime=sigs.k8s.io/controller-runtime
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export GOWORK=off

cat "$("${GO:-go}" list -C "$work" -m -f '{{.GoMod}}' "$runtime@$1")" >"$work/go.mod"
{
	grep '^go ' "$work/go.mod"
	echo "$runtime $1"
	"${GO:-go}" list -C "$work" -mod=mod -m all
} >"$work/selected"

# go mod graph starts each of the library's own requirements with its bare path.
"${GO:-go}" mod graph | awk '$1 !~ /@/ { sub("@", " ", $2); print $2 }' >"$work/required"
if grep -vxFf "$work/selected" "$work/required"; then
	echo "go.mod requires the above, and controller-runtime $1 does not. An operator's go.mod would change with it." >&2
	exit 1
fi
