# Sourced by tests/run and .ci/run, so that one run shows every failure.

failed=()

# step NAME COMMAND...
step() {
    local name=$1 start=$SECONDS
    shift
    echo "=== $name"
    "$@" || failed+=("$name")
    echo "=== $name took $((SECONDS - start)) s"
}

finish() {
    [ ${#failed[@]} -gt 0 ] || exit 0
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
}
