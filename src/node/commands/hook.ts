/** The `reference-transaction` hook of scratch repositories. It is a shell script, since it may run very often. */

import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { ComitiaError } from '../../common/errors.js';
import { limited } from '../../common/streams.js';
import type { RefName } from '../../git/ref-name.js';
import { type GitCommand, type GitExit, startGit } from '../../git/run.js';

/**
 * Reports each committed transaction's refs on file descriptor 3, and waits for a reply. While `packed-refs.lock`
 * exists, Git is in a nested transaction. The hook skips it, since the outer transaction names the same refs again.
 */
const SCRIPT = `#!/bin/sh
[ "$1" = committed ] && [ ! -e "$GIT_DIR/packed-refs.lock" ] || exit 0
{ cat; echo; } >&3
read -r _ <&3
`;

const MAX_OUTPUT_BYTES = 16 * 2 ** 20;

export async function installHook(gitDir: string): Promise<void> {
  await mkdir(join(gitDir, 'hooks'));
  await writeFile(join(gitDir, 'hooks/reference-transaction'), SCRIPT, { mode: 0o755 });
}

/**
 * Runs Git, and calls `committed` with the refs of each transaction that it commits. The hook, and so Git, waits
 * until that returns. If it throws, Git is ended.
 */
export async function runHooked(
  command: GitCommand & { gitDir: string },
  stdin: Buffer,
  committed: (refs: RefName[]) => Promise<void>,
): Promise<GitExit & { stdout: string }> {
  const config = [...(command.config ?? []), `core.hooksPath=${join(command.gitDir, 'hooks')}`];
  const git = await startGit({ ...command, config, channel: true });
  const listen = async (): Promise<void> => {
    const lines = createInterface({ input: git.channel.setEncoding('latin1') });
    git.channel.on('close', () => lines.close());
    let refs: RefName[] = [];
    for await (const line of lines) {
      if (line !== '') {
        refs.push(line.slice(line.lastIndexOf(' ') + 1));
        continue;
      }
      await committed(refs);
      refs = [];
      git.channel.write('\n');
    }
  };
  try {
    git.stdin.end(stdin);
    const tooLong = (): ComitiaError =>
      new ComitiaError('too_large', `the command prints more than the limit of ${MAX_OUTPUT_BYTES} bytes`);
    const [stdout, exit] = await Promise.all([
      buffer(limited(git.stdout, MAX_OUTPUT_BYTES, tooLong)),
      git.exit,
      listen(),
    ]);
    return { ...exit, stdout: stdout.toString() };
  } finally {
    git.kill();
    await git.exit;
  }
}
