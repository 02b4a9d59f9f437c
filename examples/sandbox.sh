# What the run.sh of each operator example sources, from the example's own folder.
# It leaves the command's path in TRUCE, and stops what it has started at exit.
command -v kubectl >/dev/null || { echo "run.sh: kubectl is not in PATH" >&2; exit 1; }

work=$(mktemp -d)
sandbox='' operator=''
stop() {
	# The operator first, so that it does not see its server go.
	for process in $operator $sandbox; do
		kill "$process" 2>/dev/null && wait "$process" || true
	done
	rm -rf "$work"
}
trap stop EXIT
trap 'exit 0' INT TERM

if [ -z "${TRUCE:-}" ]; then
	TRUCE=$work/truce
	(cd ../.. && go build -o "$TRUCE" ./cmd/truce)
fi

# start_operator [FLAG...] runs the operator on a throwaway API server that has the example's CRDs.
start_operator() {
	"$TRUCE" operator --check >/dev/null

	export KUBECONFIG="$work/kubeconfig"
	"$TRUCE" sandbox --write-kubeconfig "$KUBECONFIG" >/dev/null &
	sandbox=$!
	until [ -s "$KUBECONFIG" ]; do
		kill -0 "$sandbox" 2>/dev/null || exit 1
		sleep 1
	done

	kubectl apply -f config/crd
	kubectl wait --for=condition=Established --timeout=60s -f config/crd
	"$TRUCE" operator --zap-encoder console --metrics-bind-address 0 --health-probe-bind-address 0 "$@" &
	operator=$!
}

keep_running() {
	printf '\nThe operator is running. In another terminal:\n\n    export KUBECONFIG=%s\n\n' "$KUBECONFIG"
	wait "$operator"
}
