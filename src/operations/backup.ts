/** The cluster's side of backup and restore. The client reads and writes the backup folder. */

import { excessOver } from '../access/containment.js';
import { FULL_GRANT, fromStored } from '../access/grant.js';
import { hostKeysOf, restoreHostKey } from '../access/host-key.js';
import type { BackupPage, RepositoryState, RestoredRepository, Settings } from '../api/backup.js';
import type { RepositoryView } from '../api/types.js';
import { afterWrite, ComitiaError } from '../common/errors.js';
import { countThatFills, jsonSizes } from '../common/page-size.js';
import { Slices } from '../common/slices.js';
import type { ReadDeps } from '../coordinator/read/routing.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { Outcome } from '../coordinator/write/write.js';
import { isOid } from '../git/object-id.js';
import type { FormerName } from '../protocol/former-names.js';
import type { ReplicaMetadata } from '../protocol/subtransaction.js';
import type { RepositoryRecord } from '../store/store.js';
import { isRestricted } from '../store/webhooks.js';
import { type Opened, openStream } from './content/stream.js';
import { planAsSaved } from './creating-push.js';
import { restoreIssuer, savedIssuers } from './issuers.js';
import { findRepository, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';
import { type PolicyDeps, restorePolicies } from './policies.js';
import { createPlanned, type RepositoryDeps } from './repositories.js';
import { describeAfterWrite } from './repository-views.js';
import { storeWebhook, type WebhookDeps } from './webhooks.js';

const PAGE_SIZE = 1000;
const SECTIONS = ['repos', 'tokens', 'keys'] as const;

export interface BackupDeps extends PolicyDeps, ReadDeps, RepositoryDeps, WebhookDeps {}

/**
 * Returns one page of the backup's records. Pages are ordered by ID, so a concurrent rename cannot hide a repository.
 */
export async function readBackupPage({ store }: BackupDeps, { cursor, limit: asked }: PageQuery): Promise<BackupPage> {
  const { clusterId } = store;
  const cursorAt = (section: number, id = ''): string | undefined =>
    section < SECTIONS.length ? toCursor(`${section} ${id}`) : undefined;
  if (cursor === undefined) {
    const hostKeys = await hostKeysOf(store);
    const policies = await store.policies.all();
    const webhooks = await store.webhooks.all();
    const restricted = webhooks.filter(isRestricted);
    return {
      clusterId,
      webhooks: webhooks.filter((webhook) => !isRestricted(webhook)),
      restrictedWebhooks: restricted.length > 0 ? restricted : undefined,
      issuers: await savedIssuers(store),
      policies: policies.length > 0 ? [...policies] : undefined,
      hostKey: hostKeys[0],
      hostKeys,
      next: cursorAt(0),
    };
  }

  const [position, after = ''] = fromCursor(cursor, /^[0-2] [0-9a-f]*$/).split(' ');
  const index = Number(position);
  const section = SECTIONS[index] ?? 'repos';
  const most = Math.min(asked ?? PAGE_SIZE, PAGE_SIZE);
  const limit = section === 'repos' ? most : await store[section].limitThatFits(after, most);
  const nextAfter = (records: { id: string }[]): string | undefined =>
    records.length < limit ? cursorAt(index + 1) : cursorAt(index, records.at(-1)?.id);
  if (section !== 'repos') {
    const credentials = await store[section].list(after, limit);
    return { clusterId, [section]: credentials, next: nextAfter(credentials) };
  }
  const records = await store.scan(after, limit);
  const live = records.filter((record) => record.deletedAt === null);
  const formerNames = await store.formerNames.of(live.map(({ id }) => id));
  const repos = live.map((record) => stateOf(record, formerNames));
  const page = repos.slice(0, countThatFills(jsonSizes(repos)));
  return {
    clusterId,
    repos: page,
    next: page.length < repos.length ? cursorAt(index, page.at(-1)?.id) : nextAfter(records),
  };
}

/** A repository's entry in a backup. `metadata` may come from a replica, which may be ahead of the record. */
function stateOf(
  record: RepositoryRecord,
  formerNames: Map<string, FormerName[]>,
  metadata: Omit<ReplicaMetadata, 'deleted'> = record,
): RepositoryState {
  const { name, objectFormat, head, generation, checksum, protections, replicas } = metadata;
  return {
    id: record.id,
    name,
    objectFormat,
    head,
    generation,
    checksum,
    protections,
    replicationFactor: replicas.length,
    formerNames: formerNames.get(record.id),
    provisionalHead: record.provisionalHead || undefined,
    public: metadata.public || undefined,
    usesLfs: metadata.lfs && true,
  };
}

/**
 * Returns a repository's state, and a bundle of the same generation that leaves out the objects that `have` reaches.
 */
export async function readBundle(
  deps: BackupDeps,
  repo: Repo,
  have: string[],
  signal: AbortSignal,
): Promise<Opened<RepositoryState>> {
  const record = await findRepository(deps, repo);
  await new Slices(signal).forEach(have, (oid) => {
    if (!isOid(oid, record.objectFormat))
      throw new ComitiaError('invalid', `have must list full ${record.objectFormat} object IDs`);
  });
  const formerNames = await deps.store.formerNames.of([record.id]);
  const opened = await openStream(deps, record, signal, (node, read, stop) =>
    node.stream('bundle', { ...read, have }, [], stop),
  );
  return { ...opened, header: stateOf(record, formerNames, opened.header) };
}

/** Creates a repository under the ID that it has in a backup, because tokens and webhooks may refer to that ID. */
export function recreateRepository(
  deps: BackupDeps,
  { name, ...wanted }: RestoredRepository,
  caller: Caller,
): Promise<RepositoryView> {
  const run = async (): Promise<Outcome> => createPlanned(deps, await planAsSaved(deps, name, wanted), caller);
  return deps.idempotency.once(caller, run, ({ repoId }) => describeAfterWrite(deps, repoId));
}

/** Adds the records that the store lacks, and replaces the host keys. Doing it twice changes nothing. */
export async function restoreSettings(deps: BackupDeps, settings: Partial<Settings>, caller: Caller): Promise<void> {
  const { store } = deps;
  const { tokens = [], keys = [], policies = [], issuers = [], hostKey, hostKeys = [] } = settings;
  const webhooks = [...(settings.webhooks ?? []), ...(settings.restrictedWebhooks ?? [])];
  for (const { name, grant } of [...tokens, ...keys]) {
    // A person's key has whatever scopes the person has.
    const excess = excessOver(caller.grant, grant.personOf ? FULL_GRANT : fromStored(grant));
    if (excess)
      throw new ComitiaError('forbidden', `this token cannot restore ${name}, which has more than it: ${excess}`);
  }
  const steps = [
    ...(policies.length > 0 ? [() => restorePolicies(deps, policies, caller)] : []),
    ...Array.from(new Set([hostKey ?? [], hostKeys].flat()), (key) => () => restoreHostKey(store, key, caller)),
    ...issuers.map((issuer) => () => restoreIssuer(store, issuer, caller)),
    ...tokens.map((token) => () => store.tokens.add(token, caller, { restored: true })),
    ...keys.map((key) => () => store.keys.add(key, caller, { restored: true })),
    ...webhooks.map((webhook) => () => storeWebhook(deps, webhook, caller, { restored: true })),
  ];
  for (const [index, step] of steps.entries()) await (index === 0 ? step() : afterWrite<unknown>(step()));
}
