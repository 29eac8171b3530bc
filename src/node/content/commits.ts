import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { formatCommit, formatPack, type NewObject, parseTree, type Tree } from '../../git/object-formats.js';
import { isZeroOid, zeroOid } from '../../git/object-id.js';
import type { RefName } from '../../git/ref-name.js';
import type { Built, CommitPlan, Step } from '../../rpc/content.js';
import type { Exchange } from '../../rpc/contract.js';
import { checkParent, noSuchBranch } from './branch.js';
import { TreeEditor } from './tree-editor.js';
import { asRefusal, type View } from './view.js';

/** Once a pack is larger than this, the remaining commits are left for another pack. */
const PACK_BYTES = 32 * 2 ** 20;
/** A long commit yields to the event loop after this many edits, since votes and health checks share the thread. */
const EDITS_PER_TURN = 500;

/** Builds each commit on top of the previous commit, and sends them in one pack. A refused commit adds no objects. */
export async function buildCommits(
  view: View,
  branch: RefName,
  plans: CommitPlan[],
  { input, send }: Exchange<'build'>,
): Promise<void> {
  let contents: Buffer = await buffer(input);
  const chain = new Chain(view, branch);
  const steps: Built['steps'] = [];
  for (const plan of plans) {
    if (chain.bytes > PACK_BYTES) break;
    steps.push(await chain.append(plan, contents).catch(asRefusal));
    contents = contents.subarray(plan.edits.reduce((sum, edit) => sum + (edit.size ?? 0), 0));
  }
  const hasPack = chain.objects.size > 0;
  // The generation is read last, since `from` may have been resolved at a later generation than the branch.
  await send({ generation: view.replica.intactMetadata().generation, steps, hasPack });
  if (hasPack) for await (const chunk of formatPack(chain.objects, view.format)) await send(chunk);
}

/** A branch as it will be once the commits built so far have landed. */
class Chain {
  readonly objects = new Map<string, NewObject>();
  bytes = 0;
  #tip: string;
  /** The tree of the last commit that was built. */
  #tree?: string;
  readonly #isEmpty: boolean;

  constructor(
    readonly view: View,
    readonly branch: RefName,
  ) {
    const refs = view.replica.refs.values;
    this.#tip = refs.get(branch) ?? zeroOid(view.format);
    this.#isEmpty = refs.size === 0;
  }

  async append(plan: CommitPlan, contents: Buffer): Promise<Step> {
    const old = this.#tip;
    checkParent(this.branch, old, plan.parent);
    const parent = isZeroOid(old) ? await this.#start(plan.from) : old;
    const base = this.#tree ?? (parent && (await this.view.commit(parent)).tree);
    const editor = new TreeEditor({ format: this.view.format, tree: (oid) => this.#read(oid) }, base);
    // Deletions come first, so that one commit can put a file where a folder was, or the reverse.
    for (const { path, size } of plan.edits) if (size === undefined) await editor.remove(path);
    let at = 0;
    for (const [index, { path, size, mode }] of plan.edits.entries()) {
      if (index % EDITS_PER_TURN === 0) await nextTurn();
      if (size === undefined) continue;
      await editor.write(path, contents.subarray(at, at + size), mode);
      at += size;
    }
    this.#tree = await editor.finish();
    this.#tip = editor.add({ type: 'commit', body: formatCommit(this.#tree, parent ? [parent] : [], plan) });
    for (const [oid, object] of editor.objects) {
      this.objects.set(oid, object);
      this.bytes += object.body.length;
    }
    return { old, new: this.#tip };
  }

  async #start(from: string | undefined): Promise<string | undefined> {
    if (from !== undefined) return this.view.resolve(from);
    if (this.#isEmpty) return undefined;
    throw noSuchBranch(this.branch, ': give `from` to start it');
  }

  async #read(oid: string): Promise<Tree> {
    const made = this.objects.get(oid);
    return made ? parseTree(made.body, this.view.format) : this.view.tree(oid);
  }
}
