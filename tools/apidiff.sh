#!/usr/bin/env bash
# apidiff.sh COMMIT fails if a public package has changed since COMMIT in a way
# that can break its users. APIDIFF is the command golang.org/x/exp/cmd/apidiff.
set -euo pipefail
cd "$(dirname "$0")/.."

library=github.com/truce-k8s/truce
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT

git cat-file -e "$1^{commit}" || { echo "The release $1 is not in this checkout. In a shallow clone, run git fetch --unshallow." >&2; exit 1; }
git archive "$1" | tar -xC "$old"
# Both sides get the workspace's versions, so that only Truce's own changes show.
cp cmd/truce/go.mod cmd/truce/go.sum "$old"
"${GO:-go}" mod edit -C "$old" -module $library -droprequire $library

status=0
for package in $library $library/trucetest; do
	(cd "$old" && GOWORK=off $APIDIFF -w api.export "$package")
	# apidiff exits with 0 whatever it finds.
	breaks=$($APIDIFF -incompatible "$old/api.export" "$package")
	if [[ -n $breaks ]]; then
		printf '%s breaks programs written for %s:\n%s\n' "$package" "$1" "$breaks" >&2
		status=1
	fi
done
exit $status
