import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { asLines, runGit, startGit } from '../../dist/git/run.js';
import { initScratch } from '../../dist/node/storage/scratch.js';
import { descendants } from '../helpers/processes.js';
import { testUnless } from '../helpers/programs.js';

const MIB = 2 ** 20;
const testWithProc = testUnless(!existsSync('/proc/self/status') && 'it needs /proc');

testWithProc("Git's search for deltas among large files is bounded in bytes", async () => {
  const gitDir = mkdtempSync(join(tmpdir(), 'comitia-test-'));
  onTestFinished(() => rmSync(gitDir, { recursive: true }));
  await initScratch(gitDir, { objectFormat: 'sha1', borrows: [] });
  const command = { gitDir, config: ['core.compression=0'] };
  const content = randomBytes(12 * MIB);
  const oids = [];
  for (let version = 0; version < 12; version++) {
    oids.push(...(await runGit({ ...command, args: ['hash-object', '-w', '--stdin'] }, content.subarray(version))));
  }

  const git = await startGit({ ...command, args: ['pack-objects', '--stdout', '-q'] });
  onTestFinished(git.kill);
  git.stdin.end(asLines(oids));
  // Git writes only after its search, and then waits, because nothing reads its output.
  await once(git.stdout, 'readable');
  const { pid } = descendants(process.pid).find(({ command }) => command.includes(' pack-objects --stdout -q'));
  const peakKib = Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1]);
  // With Git's own settings, the peak is about 360 MiB.
  expect(peakKib * 1024).toBeLessThan(150 * MIB);
});
