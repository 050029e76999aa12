#!/usr/bin/env bash
# Dry-runs a port to the latest release, writes the report to the job summary, and exits as the port did.
# Arguments, such as -C DIR, go to port.py.
set -uo pipefail

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT

"$(dirname "$0")/../../tools/rebase/port.py" "$@" latest --dry-run >"$scratch/report" 2>"$scratch/log"
code=$?

case $code in
  0) verdict="Every topic carries over." ;;
  1) verdict="The port has findings." ;;
  3) verdict="The port would stop for a person." ;;
  *) verdict="The dry run could not finish (exit code $code)." ;;
esac
[[ -s $scratch/report ]] || cp "$scratch/log" "$scratch/report"

# GitHub drops a summary of more than 1 MiB.
limit=900000
# An indented block has no fence that a subject or a line of code could close.
sed 's/^/    /' "$scratch/report" >"$scratch/block"
{
  printf '## Dry run of the latest release\n\n%s\n\n' "$verdict"
  head -c "$limit" "$scratch/block"
  (($(wc -c <"$scratch/block") <= limit)) || printf '\n\nThe report is cut short here.\n'
} >>"${GITHUB_STEP_SUMMARY:-/dev/stdout}"

# The report stays out of the log, where the runner would obey a line that begins with "::".
echo "$verdict"
exit "$code"
