#!/usr/bin/env bash
# Fuzzes each named reader for FUZZ_SECONDS. It works in the folder $1, and leaves what it finds in found/ there.
set -euo pipefail
work=$(realpath -m "$1")
shift
cd "$(dirname "$0")/../.."

# The seeds are this repository's own files, and the published samples if they are beside it.
seed() {
    local corpus=$1 samples=../shared/samples
    case $2 in
    cluster)
        find examples tests/scenarios/fixtures tests/formats $samples/{kube-aws,cortex,crossplane,pharmer} \
            -name '*.y*ml' -exec cp --backup=numbered -t "$corpus" {} + 2>/dev/null || true
        # Comments are most of a published file.
        sed -i -E '/^\s*(#|$)/d' "$corpus"/*.y*ml*
        ;;
    user-data)
        for file in tests/scenarios/cases/*.toml; do
            sed -n "/^user_data = '''/,/^'''/{//!p}" "$file" >"$corpus/${file##*/}"
        done
        [[ ! -d $samples ]] || find $samples/user-data -type f -exec cp --backup=numbered -t "$corpus" {} +
        ;;
    records)
        find tests/formats/v1 -type f -exec cp --backup=numbered -t "$corpus" {} +
        for bundle in tests/formats/v1/*/bundles/*/*; do zcat <"$bundle" >"$corpus/${bundle##*/}.json"; done
        ;;
    esac
}

command -v cargo-fuzz >/dev/null || cargo install --locked --debug cargo-fuzz
mkdir -p "$work/found"
for reader; do
    corpus=$work/corpus/$reader
    [[ -d $corpus ]] || { mkdir -p "$corpus" && seed "$corpus" "$reader"; }
    # The readers have no unsafe code, and a sanitizer would need a nightly compiler.
    cargo fuzz run --fuzz-dir tests/fuzz --target-dir "$work" --sanitizer none "$reader" "$corpus" -- \
        -max_total_time="${FUZZ_SECONDS:-600}" -max_len=16384 -timeout=10 -rss_limit_mb=1024 -malloc_limit_mb=256 \
        -artifact_prefix="$work/found/$reader-" -print_final_stats=1
done
