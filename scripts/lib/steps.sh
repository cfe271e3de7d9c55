# shellcheck shell=bash
# Runs checks one after another, going on after a failure, and adds up their results.
# A step that runs tests leaves JUnit XML in the file that $junit names.

# start_steps DIR: results go to DIR, which is emptied first.
start_steps() {
  results=$1
  rm -rf "$results"
  mkdir -p "$results"
}

# step NAME COMMAND...: prints the name before, and the time taken after.
step() {
  local name=$1 started=$SECONDS status=0
  # shellcheck disable=SC2034 # read by the command
  local junit=$results/$name.xml
  shift
  echo "== $name" >&2
  "$@" </dev/null || status=1
  if ((status)); then touch "$results/$name.failed"; fi
  echo "== $name took $((SECONDS - started)) s" >&2
  return "$status"
}

# finish_steps [DIR...]: prints the closing line over these steps and those recorded in each DIR,
# and fails if any of them did.
# shellcheck disable=SC2120 # the arguments are optional
finish_steps() {
  python3 "${root:?}/scripts/lib/tally.py" "$results" "$@"
}
