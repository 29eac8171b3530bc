/**
 * A long-lived shell that runs `git index-pack` once for each request. Node.js copies its page tables whenever it starts
 * a process, which costs more than indexing a small pack does. A small shell starts Git much more cheaply.
 */

import type { GitCommand } from '../../git/run.js';

/**
 * A request is two lines: the object folders that the pack may build on, and the `--strict` option. The pack is in the
 * file `incoming`. The reply is one line: Git's exit status and then its lines of output, separated by tabs.
 * The shell evaluates nothing that it reads.
 */
const SCRIPT = String.raw`set -f
separators=$(printf '\t\n\r')
while IFS= read -r alternates && IFS= read -r strict; do
  output=$(
    GIT_ALTERNATE_OBJECT_DIRECTORIES=$alternates \
      exec git index-pack --stdin --fix-thin --threads=1 "$strict" 2>&1 <"$GIT_DIR/incoming"
  )
  status=$?
  # Split the output into lines. "$*" joins them with the first separator, which is a tab.
  IFS=$separators
  set -- $output
  printf '%s\t%s\n' "$status" "$*"
done`;

/** The script runs as a Git alias, so that it inherits the settings and the environment that `startGit` gives Git. */
export function indexPackLoop(gitDir: string): GitCommand {
  return { args: ['check-packs'], gitDir, config: [`alias.check-packs=!${SCRIPT}`] };
}
