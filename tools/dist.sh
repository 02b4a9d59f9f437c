#!/usr/bin/env bash
# dist.sh VERSION TARGET... replaces dist/ with an archive for each target, such as
# linux/amd64, and their checksums. Run it from the root of the checkout.
# One commit, version, Go release and git release give the same bytes.
set -euo pipefail

fail() { echo "dist: $*" >&2; exit 1; }
# Source without a history is built all the same, and its binary says so.
from_history() { [[ ! -e .git ]] || git "$@"; }

version=${1:-$(from_history describe --tags --match 'v*' --always --dirty)}
version=${version:-devel}
shift
commit=$(from_history describe --exclude '*' --always --abbrev=40 --dirty)
date=$(from_history log -1 --format=%cI)
[[ $version =~ ^[[:alnum:]][[:alnum:]_.+-]*$ ]] || fail "the version '$version' cannot be part of a file's name: give one such as v1.2.3"
for target; do
	[[ $target =~ ^[[:alnum:]]+/[[:alnum:]]+$ ]] || fail "the target '$target' is not of the form linux/amd64"
done

# The name is fixed so that each run clears away one that was killed.
work=$PWD/dist.partial
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/dist"

# GOFLAGS is not left empty, as the go command would then read it from its own settings.
export CGO_ENABLED=0 GOAMD64=v1 GOARM64=v8.0 GOFLAGS='-mod=readonly -buildvcs=false' LC_ALL=C

# Prints the licence texts of Go and of the linked modules, which most ask a binary to carry.
licences() {
	{
		printf 'Go\t%s\n' "$("${GO:-go}" env GOROOT)"
		"${GO:-go}" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}{{"\t"}}{{.Dir}}{{end}}{{end}}' ./cmd/truce | sort -u
	} | while IFS=$'\t' read -r module folder; do
		names=$(find "$folder/" -maxdepth 1 -type f ! -name '*.go' | grep -iE '/(licen[cs]e|copying|notice)([.-][^/]*)?$' | sort) ||
			fail "$module has no licence file in $folder, so it may not be shipped"
		while read -r name; do
			printf '==== %s: %s\n\n%s\n\n' "$module" "${name##*/}" "$(cat "$name")"
		done <<<"$names"
	done
}

# pack FOLDER ARCHIVE uses git, whose tar and zip files do not vary with the machine.
pack() (
	cd "$1"
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_COMMITTER_DATE=${date:-1980-01-01T00:00:00Z} TZ=UTC
	git init -q
	git add -f .
	git -c user.name=truce -c user.email=truce commit -qm "$version" --date "$GIT_COMMITTER_DATE"
	git -c tar.umask=022 archive --prefix "${1##*/}/" -o "$2" HEAD
)

for target; do
	echo "Building truce $version for $target" >&2
	export GOOS=${target%/*} GOARCH=${target#*/}
	name=truce_${version}_${GOOS}_$GOARCH
	mkdir -p "$work/$name/docs"
	stamp=github.com/truce-k8s/truce/cmd/truce/internal/version
	"${GO:-go}" build -v -trimpath -ldflags "-s -w -X $stamp.version=$version -X $stamp.commit=$commit" -o "$work/$name/" ./cmd/truce
	licences >"$work/$name/THIRD_PARTY_LICENSES"
	cp LICENSE README.md "$work/$name"
	cp docs/*.md docs/*.svg "$work/$name/docs"
	format=tar.gz
	[[ $GOOS != windows ]] || format=zip
	pack "$work/$name" "$work/dist/$name.$format"
done

sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
(cd "$work/dist" && "${sha256[@]}" truce_* | tee SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
