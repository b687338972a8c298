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

# side_by_side NAME FUNCTION NAME FUNCTION. The second one's output comes when both have ended.
side_by_side() {
    local log second
    log=$(mktemp)
    "$4" >"$log" 2>&1 &
    second=$!
    step "$1" "$2"
    step "$3" show_when_ended "$second" "$log"
}

show_when_ended() {
    wait "$1"
    local status=$?
    cat "$2" && rm "$2"
    return "$status"
}

finish() {
    [ ${#failed[@]} -gt 0 ] || exit 0
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
}
