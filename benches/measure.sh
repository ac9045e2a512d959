# shellcheck shell=bash
# What the benchmarks of files share: a folder to work in, inputs, timing and verdicts.

# shellcheck disable=SC2034
vidlane=$(realpath "${VIDLANE:-$(dirname "$0")/../target/release/vidlane}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

ffmpeg=(ffmpeg -v error -nostdin -y)
# shellcheck disable=SC2034
cores=$(nproc) missed=0

# looped FILE TIMES OUTPUT
looped() {
    "${ffmpeg[@]}" -stream_loop $(($2 - 1)) -i "$1" -c copy "$3"
}

# copies FILE COUNT FOLDER
copies() {
    mkdir "$3"
    for number in $(seq "$2"); do ln "$1" "$3/$number.mp4"; done
}

# measure NAME COMMAND...: adds a line of wall, user and system seconds and peak kB to NAME.log.
measure() {
    rm -rf out
    mkdir out
    env time -q -a -o "$1.log" -f '%e %U %S %M' "${@:2}"
}

# median NAME EXPRESSION
median() {
    awk "{ print $2 }" "$1.log" | sort -n | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'
}

wall() { median "$1" "\$1"; }
cpu() { median "$1" "\$2 + \$3"; }
peak() { median "$1" "\$4 / 1024"; }

show() {
    for name in "$@"; do
        printf '%-24s %7.2f s %7.2f s of CPU %6.0f MiB\n' "$name" "$(wall "$name")" "$(cpu "$name")" "$(peak "$name")"
    done
}

# judge WHAT ABOVE BELOW TARGET: the target is a comparison, such as '<= 1.03'.
# shellcheck disable=SC2034
judge() {
    awk -v what="$1" "BEGIN { ratio = $2 / $3; met = ratio $4
        printf \"%s: %.2f (target $4: %s)\n\n\", what, ratio, met ? \"met\" : \"MISSED\"; exit !met }" || missed=1
}

# fastest NAME...: the least of their times.
fastest() {
    for name in "$@"; do wall "$name"; done | sort -n | head -1
}
