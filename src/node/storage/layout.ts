/** The files of a bare repository. Writing them costs less than `git init`, and states the hash and the ref format. */

import { mkdir, readdir, readFile, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ifAbsent, readPart, replaceFile, sync } from '../../common/files.js';
import { isOid, type ObjectFormat } from '../../git/object-id.js';
import {
  headText,
  PACKED_REFS_HEADER,
  packedRefsText,
  parseRefLines,
  readRefLines,
  refPath,
} from '../../git/ref-formats.js';
import type { RefName } from '../../git/ref-name.js';
import { type GitCommand, isGitRefusal, streamGit } from '../../git/run.js';
import { RefMap } from '../../protocol/ref-map.js';

export function configText(format: ObjectFormat): string {
  const core = `[core]\n\trepositoryformatversion = ${format === 'sha1' ? 0 : 1}\n\tbare = true\n[gc]\n\tauto = 0\n`;
  return format === 'sha1' ? core : `${core}[extensions]\n\tobjectformat = ${format}\n`;
}

/** A hook that refuses every ref update. Comitia runs Git without hooks, so it stops only a Git started by hand. */
function guardHook(repo: string): string {
  return `#!/bin/sh
[ "$1" = prepared ] || exit 0
cat >&2 <<'END'
This is a Comitia replica. Its refs change only when the replicas vote on it.
Push to the coordinator instead, or run one of:
    comitia git id:${repo} -- GIT-ARGUMENTS
    comitia ref write id:${repo} REF NEW --old OLD
END
exit 1
`;
}

/** Creates an empty replica, and syncs it and every folder above it, up to the node's folder. */
export async function initReplica(path: string, repo: string, format: ObjectFormat, head: RefName): Promise<void> {
  for (const folder of ['objects/pack', 'objects/info', 'refs', 'hooks']) {
    await mkdir(join(path, folder), { recursive: true });
  }
  await replaceFile(join(path, 'hooks/reference-transaction'), guardHook(repo), 0o755);
  await replaceFile(join(path, 'HEAD'), headText(head));
  await replaceFile(join(path, 'config'), configText(format));
  await Promise.all([join(path, 'objects'), dirname(path), join(path, '../..'), join(path, '../../..')].map(sync));
}

/** Returns the branch that HEAD names, or undefined if HEAD is detached. */
export async function readHead(gitDir: string): Promise<RefName | undefined> {
  const text = await readFile(join(gitDir, 'HEAD'), 'latin1').catch(ifAbsent);
  return /^ref: ([^\n]+)\n$/.exec(text ?? '')?.[1];
}

/** Throws a Git refusal if the repository is broken, or lacks an object that a ref names. */
export async function readRefs(command: Omit<GitCommand, 'args'>): Promise<RefMap> {
  try {
    let refs = RefMap.EMPTY;
    for await (const some of readRefLines(streamGit({ ...command, args: ['show-ref'] }))) refs = await refs.with(some);
    return refs;
  } catch (error) {
    const hasNoRefs = isGitRefusal(error) && error.exit.code === 1;
    if (hasNoRefs) return RefMap.EMPTY;
    throw error;
  }
}

/**
 * Reads the refs without Git, if they are few and the repository is just as a node writes it. Returns undefined
 * otherwise. It does not look for the refs' objects.
 */
export async function readPlainRefs(gitDir: string, maxBytes: number): Promise<RefMap | undefined> {
  const startOf = async (name: string, length: number): Promise<string | undefined> =>
    (await readPart(join(gitDir, name), length).catch(ifAbsent))?.toString('latin1');
  const [config, loose, packed = PACKED_REFS_HEADER] = await Promise.all([
    startOf('config', configText('sha256').length + 1),
    readdir(join(gitDir, 'refs')).catch(ifAbsent),
    startOf('packed-refs', maxBytes + 1),
  ]);
  const format = (['sha1', 'sha256'] as const).find((format) => config === configText(format));
  if (!format || loose?.length !== 0 || packed.length > maxBytes) return undefined;
  const refs = parseRefLines(packed.split('\n').slice(1, -1));
  const isPlain = packedRefsText(refs) === packed && [...refs.values()].every((oid) => isOid(oid, format));
  return isPlain ? RefMap.of(refs) : undefined;
}

/** A Git that was killed leaves lock files, which would block their refs for ever. No ref name ends in `.lock`. */
export async function clearLocks(folder: string | Buffer, isRoot = true): Promise<void> {
  for (const entry of (await readdir(folder, { encoding: 'latin1', withFileTypes: true }).catch(ifAbsent)) ?? []) {
    const path = refPath(folder, entry.name);
    if (entry.isDirectory()) {
      if (!isRoot || entry.name === 'refs') await clearLocks(path, false);
    } else if (entry.name.endsWith('.lock') || (isRoot && entry.name === 'packed-refs.new')) {
      await rm(path, { force: true });
    }
  }
}
