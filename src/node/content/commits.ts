import { formatCommit } from '../../git/commit-format.js';
import { formatPack, type NewObject } from '../../git/object-formats.js';
import { isZeroOid, zeroOid } from '../../git/object-id.js';
import type { RefName } from '../../git/ref-name.js';
import type { Built, CommitPlan, Step } from '../../rpc/content.js';
import type { Exchange } from '../../rpc/contract.js';
import { checkParent, noSuchBranch } from './branch.js';
import { contentBytes, expandMoves, withBodies } from './edits.js';
import { TreeEditor } from './tree-editor.js';
import { asRefusal, startOf, type View } from './view.js';

/** Once a pack is larger than this, the remaining commits are left for another pack. */
const PACK_BYTES = 32 * 2 ** 20;

/** Builds each commit on top of the previous commit, and sends them in one pack. A refused commit adds no objects. */
export async function buildCommits(
  view: View,
  branch: RefName,
  plans: CommitPlan[],
  { input, send }: Exchange<'build'>,
): Promise<void> {
  const sizes = plans.map(({ edits }) => contentBytes(edits));
  let contents = await startOf(
    input,
    sizes.reduce((sum, size) => sum + size, 0),
  );
  const chain = new Chain(view, branch);
  const steps: Built['steps'] = [];
  for (const [index, plan] of plans.entries()) {
    if (chain.bytes > PACK_BYTES) break;
    steps.push(await chain.append(plan, contents).catch(asRefusal));
    contents = contents.subarray(sizes[index]);
  }
  const hasPack = chain.objects.size > 0;
  // The generation is read last, since `from` may have been resolved at a later generation than the branch.
  await send({ generation: view.replica.written.metadata.generation, steps, hasPack });
  if (hasPack) for await (const chunk of formatPack(chain.objects, view.format, view.slices)) await send(chunk);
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
    const refs = view.replica.written.refs.values;
    this.#tip = refs.get(branch) ?? zeroOid(view.format);
    this.#isEmpty = refs.size === 0;
  }

  async append(plan: CommitPlan, contents: Buffer): Promise<Step> {
    const old = this.#tip;
    checkParent(this.branch, old, plan.parent);
    const parent = isZeroOid(old) ? await this.#start(plan.from) : old;
    const base = this.#tree ?? (parent && (await this.view.commit(parent)).tree);
    const { format, slices } = this.view;
    const readTree = async (oid: string): Promise<Buffer> =>
      this.objects.get(oid)?.body ?? this.view.whole('tree', oid);
    const edits = await expandMoves(await withBodies(plan.edits, contents, this.view), base, {
      format,
      slices,
      readTree,
    });
    const added: string[] = [];
    const bytesBefore = this.bytes;
    const editor = new TreeEditor({
      format,
      slices,
      readTree,
      keep: (oid, object) => {
        if (this.objects.has(oid)) return;
        this.objects.set(oid, object);
        this.bytes += object.body.length;
        added.push(oid);
      },
    });
    try {
      this.#tree = await editor.apply(base, edits);
    } catch (error) {
      await slices.forEach(added, (oid) => this.objects.delete(oid));
      this.bytes = bytesBefore;
      throw error;
    }
    this.#tip = await editor.add({ type: 'commit', body: formatCommit(this.#tree, parent ? [parent] : [], plan) });
    return { old, new: this.#tip };
  }

  async #start(from: string | undefined): Promise<string | undefined> {
    if (from !== undefined) return this.view.resolve(from);
    if (this.#isEmpty) return undefined;
    throw noSuchBranch(this.branch, ': give `from` to start it');
  }
}
