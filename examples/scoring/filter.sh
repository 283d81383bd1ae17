#!/bin/sh
# Keep the JSON lines whose text reads like a good sample: filter.sh GOOD.txt DOCUMENTS.jsonl MOST
set -e
model=$(mktemp -d)
trap 'rm -r "$model"' EXIT
foreword replay --pretokenized --experts kn --no-spelling --save "$model" "$1" >&2
foreword perplexity "$model" "$2" --field text --max "$3"
