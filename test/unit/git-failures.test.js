import { expect, test } from 'vitest';
import { GitError, isGitRefusal } from '../../dist/git/run.js';
import { isPackAtFault } from '../../dist/node/ingest/index-pack.js';

const died = (stderr) => new GitError('index-pack', { code: 128, stderr: `${stderr}\n` });

test.each([
  "fatal: sha1 file 'objects/pack/tmp_idx_a1' write error. Out of diskspace",
  'fatal: write error: No space left on device',
  'fatal: write error: Disk quota exceeded',
  'error: unable to create temporary file: No space left on device\nfatal: failed to write object',
  "fatal: Unable to create temporary file 'objects/pack/tmp_pack_XXXXXX': Read-only file system",
  'fatal: Out of memory, malloc failed (tried to allocate 1048576 bytes)',
  'fatal: inflateInit: out of memory (no message)',
  'fatal: mmap failed: Cannot allocate memory',
  'fatal: unable to create thread: Resource temporarily unavailable',
  "fatal: cannot open packfile 'pack-1.pack': Too many open files",
])('a machine that has run short is blamed on neither the pack nor the replica: %s', (said) => {
  expect([isPackAtFault(died(said)), isGitRefusal(died(said))]).toEqual([false, false]);
});

test('a disk that cannot be read is no fault of the pack, and may be one of the replica', () => {
  const error = died('fatal: cannot pread pack file: Input/output error');
  expect([isPackAtFault(error), isGitRefusal(error)]).toEqual([false, true]);
});

test.each([
  'fatal: early EOF',
  'fatal: pack is corrupted (SHA1 mismatch)',
  'error: object 1: gitmodulesUrl: disallowed submodule url: -: Input/output error\nfatal: fsck error in packed object',
  'remote: fatal: write error: No space left on device\nfatal: early EOF',
])('the pack is blamed for: %s', (said) => {
  expect(isPackAtFault(died(said))).toBe(true);
});
