import { createReadStream } from 'node:fs';
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { asLines, type GitCommand, isGitRefusal, runGit } from '../git/run.js';
import type { Exchange, StageRequest } from '../rpc/contract.js';
import { LOOK_UP, parseFound } from './objects.js';
import { Quarantine } from './quarantine.js';
import type { Services } from './services.js';

/** Indexes a pushed pack in a quarantine, and keeps that until the caller leaves. It takes no lock. */
export function stage(node: Services, request: StageRequest, exchange: Exchange<'stage'>): Promise<void> {
  const { objectFormat, state, tips } = request;
  const { signal, send } = exchange;
  const exists = state.generation > 0;
  return node.transactions.read(request, signal, (replica) =>
    node.scratch.withRepository({ objectFormat, borrows: exists ? [replica.path] : [] }, async (gitDir) => {
      const quarantine = new Quarantine(gitDir, replica, exists);
      await node.scratch.jobs.run(async () => {
        const known = exists ? await replica.objects.find(request.shallow) : [];
        const cutOff = request.shallow.filter((_, index) => !known[index]);
        const git: Omit<GitCommand, 'args'> = { gitDir, signal };
        if (cutOff.length > 0) await writeFile(join(gitDir, 'shallow'), asLines(cutOff));
        await indexPack(quarantine, git, request.fsckIgnore, exchange);
        await quarantine.lookUp(tips, signal);
        if (cutOff.length > 0) await markShallowTips(quarantine, git, cutOff);
      }, signal);
      const staged = exists ? [] : [...quarantine.kinds];
      await node.quarantines.offer(request.quarantine, quarantine, signal, () => send({ staged }));
    }),
  );
}

/** `--strict` checks every object, and that everything it refers to is in the pack or in the replica. */
async function indexPack(
  quarantine: Quarantine,
  git: Omit<GitCommand, 'args'>,
  fsckIgnore: string[],
  { input, send }: Exchange<'stage'>,
): Promise<void> {
  const strict = `--strict=${fsckIgnore.map((id) => `${id}=ignore`).join(',')}`;
  const onStderr = (text: string): void => {
    const progress = text.match(/Resolving deltas[^\r\n]*[\r\n]/g)?.at(-1);
    if (progress) send({ progress }).catch(ignore);
  };
  let header = Buffer.alloc(0);
  async function* pack(): AsyncGenerator<Buffer> {
    for await (const chunk of input) {
      if (header.length < 12) header = Buffer.concat([header, chunk.subarray(0, 12)]);
      yield chunk;
    }
  }
  try {
    try {
      const args = ['index-pack', '--stdin', '--fix-thin', '--show-resolving-progress', strict];
      await runGit({ ...git, args, onStderr }, pack());
      if (header.readUInt32BE(8) > 0) quarantine.content = 'closed';
    } catch (error) {
      if (!isGitRefusal(error) || !error.exit.stderr.includes('appears twice in the pack')) throw error;
      // Some clients write an object twice, which is harmless. Git takes such a pack only by unpacking it.
      const received = (await readdir(quarantine.packFolder)).find((name) => name.startsWith('tmp_pack_'));
      if (!received) throw error;
      await runGit(
        { ...git, args: ['unpack-objects', '-q', strict] },
        createReadStream(join(quarantine.packFolder, received)),
      );
      quarantine.content = 'mixed';
    }
  } catch (error) {
    if (!isGitRefusal(error) || /No space left|Disk quota|Input\/output error|Out of memory/.test(error.exit.stderr))
      throw error;
    const said = error.exit.stderr.match(/(?<=^(error|fatal): ).*/gm)?.slice(0, 5) ?? [error.message];
    throw new ComitiaError('invalid', `the pack is refused: ${said.join('; ')}`, { reason: 'bad_pack' });
  }
}

/** Marks the tips whose history ends where the pushing clone's does, at a commit that the repository lacks. */
async function markShallowTips(quarantine: Quarantine, git: Omit<GitCommand, 'args'>, cutOff: string[]): Promise<void> {
  const tips = [...quarantine.kinds.keys()];
  const peeled = await runGit({ ...git, args: LOOK_UP }, asLines(tips.map((oid) => `${oid}^{}`)));
  const present = Array.from(new Set(quarantine.replica.refs.values.values()), (oid) => `^${oid}`);
  const args = ['rev-list', '--parents', '--topo-order', '--reverse', '--stdin'];
  const incomplete = new Set(cutOff);
  for (const line of await runGit({ ...git, args }, asLines([...tips, ...present]))) {
    const [commit = '', ...parents] = line.split(' ');
    if (parents.some((parent) => incomplete.has(parent))) incomplete.add(commit);
  }
  for (const [index, tip] of tips.entries()) {
    if (incomplete.has(parseFound(peeled[index] ?? '')?.oid ?? tip)) quarantine.kinds.set(tip, 'shallow');
  }
  if (quarantine.content === 'closed') quarantine.content = 'mixed';
}
