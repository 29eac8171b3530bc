import { authorizeRefs } from '../../access/authorize.js';
import type { NewTag, TagAnswer } from '../../api/content.js';
import { ignore } from '../../common/async.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { Spool } from '../../coordinator/objects/spool.js';
import { StagedPack } from '../../coordinator/objects/staged-pack.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import { formatTag } from '../../git/commit-format.js';
import { formatPack, type NewObject, oidOf } from '../../git/object-formats.js';
import { zeroOid } from '../../git/object-id.js';
import { refField, refFromText } from '../../git/ref-name.js';
import { findRepository, type Repo } from '../names.js';
import { checkNames } from '../refs.js';
import { checkAuthorship } from './authorship.js';
import { readHistory } from './reads.js';
import type { ContentWriteDeps } from './writes.js';

const TAG_PREFIX = 'refs/tags/';

/** Makes an annotated tag of a commit. The tag must not exist yet. */
export function createTag(deps: ContentWriteDeps, repo: Repo, request: NewTag, caller: Caller): Promise<TagAnswer> {
  const run = async (): Promise<TagAnswer> => {
    const name = request.name.startsWith(TAG_PREFIX) ? request.name.slice(TAG_PREFIX.length) : request.name;
    const ref = refFromText(TAG_PREFIX + name);
    await checkNames([{ ref }], deps.limits);
    const authorship = checkAuthorship(request.message, { author: request.tagger }, 'tagger');
    const found = await findRepository(deps, repo);
    authorizeRefs(caller.grant, found, [{ ref }]);
    const { commit } = await readHistory(deps, repo, { rev: refFromText(request.target), limit: 1 });
    // The replica that has found the commit may be ahead of the first record.
    const record = await findRepository(deps, `id:${found.id}`);
    const { objectFormat } = record;
    const object: NewObject = { type: 'tag', body: formatTag(commit, name, authorship) };
    const tag = oidOf(object, objectFormat);
    const spool = new Spool(formatPack(new Map([[tag, object]]), objectFormat, new Slices()), deps.limits.packBytes);
    const pack = new StagedPack(deps, record, spool, { tips: [tag], shallow: [], requestId: caller.requestId }, ignore);
    spool.refCount.release();
    try {
      await pack.stage();
      const subtransaction = { updates: [{ ref, old: zeroOid(objectFormat), new: tag }], quarantine: pack.id };
      const known = { tag, commit };
      const write = { ...caller, type: 'refs', attachment: pack, known } as const;
      return { ...(await deps.admission.submitAtomic(record, subtransaction, write)).outcome, ...known };
    } catch (error) {
      if (hasReason(error, 'stale')) throw new ComitiaError('exists', `the tag ${name} exists already`, refField(ref));
      throw error;
    } finally {
      pack.release();
    }
  };
  return deps.idempotency.once(caller, run, ({ tag, commit, generation, transaction }) => ({
    tag,
    commit,
    generation,
    transaction,
  }));
}
