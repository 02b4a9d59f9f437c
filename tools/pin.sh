#!/usr/bin/env bash
# "go install .../cmd/truce@COMMIT" refuses a go.mod with a replace directive, so
# the command requires a commit of the library: the pin.
#
#   pin.sh move    pins the last commit that HEAD shares with main
#   pin.sh check   fails unless the pinned library is the one in this checkout
#
# Run it through make, which tells git to fetch the library from this checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

library=github.com/truce-k8s/truce
export GOWORK=off

fail() { echo "$*" >&2; exit 1; }

# library_changes COMMIT lists what a build of the library reads and differs from COMMIT.
library_changes() {
	local paths=('*.go' go.mod internal ':!tools' ':!*_test.go' ':!*/testdata/*' ':!*.md') file
	for file in $(git ls-files '*/go.mod'); do
		paths+=(":!${file%/go.mod}")
	done
	git diff --name-only "$1" -- "${paths[@]}"
	git ls-files --others --exclude-standard -- "${paths[@]}"
}

case ${1:-} in
move)
	# A commit that is only on a branch may be rebased away.
	commit=$(git merge-base HEAD main)
	changes=$(library_changes "$commit")
	[[ -z $changes ]] || fail "Only a commit of main can be pinned. Get these onto main first:"$'\n'"$changes"
	# The query is made outside any module, as the old pin may no longer exist.
	version=$("${GO:-go}" list -C / -m -f '{{.Version}}' "$library@$commit")
	"${GO:-go}" mod edit -C cmd/truce -require "$library@$version"
	"${GO:-go}" mod tidy -C cmd/truce
	echo "cmd/truce requires $library $version"
	;;
check)
	version=$(awk -v library=$library '$1 == library { print $2 }' cmd/truce/go.mod)
	# A pseudo-version ends in its commit, and any other version is a tag.
	commit=$version
	[[ $version =~ [0-9]{14}-([0-9a-f]{12})$ ]] && commit=${BASH_REMATCH[1]}
	git merge-base --is-ancestor "$commit" HEAD ||
		fail "cmd/truce requires the library at '$version', which is not in this checkout's history. Run make pin, or git fetch --unshallow in a shallow clone."
	changes=$(library_changes "$commit")
	[[ -z $changes ]] || fail "cmd/truce requires the library at $version. Run make pin, as these have changed since:"$'\n'"$changes"
	;;
*)
	fail 'usage: pin.sh move | check'
	;;
esac
