import type { NodeState } from '../api/cluster.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { PushMirrorRow } from './push-mirror-row.js';
import type { RepositoryRecord } from './records.js';

/** Times are milliseconds since 1970. `replicas`, `protections`, `entry`, `scope`, `outcome` and `reply` are JSON. */
export interface Schema {
  cluster: { one: 1; id: string };
  nodes: { name: string; host: string; port: number; state: NodeState };
  coordinators: { address: string; seen: number };
  repositories: {
    id: string;
    name: string;
    object_format: ObjectFormat;
    head: string;
    replicas: string;
    copies: number;
    protections: string;
    public: number;
    epoch: number;
    writer: string | null;
    generation: number;
    checksum: string;
    round: string;
    log_floor: number;
    created_at: number;
    deleted_at: number | null;
    purged: number;
    forked_at: number;
    verified_at: number;
    fault: string | null;
    /**
     * HEAD is provisional while this equals `generation`. An older release does not update it, so its decisions make
     * HEAD final.
     */
    provisional_at: number | null;
    /** The summary of the LFS table. The digest is null while the table is empty. */
    lfs_objects: number;
    lfs_bytes: number;
    lfs_locks: number;
    lfs_digest: string | null;
    git_bytes: number;
    measured: number;
    /** These two columns say how far the log has been queued for webhooks. No decision sets them. */
    announced?: number;
    announced_name?: string | null;
    /** These two say the same for the feed. */
    fed?: number;
    fed_name?: string | null;
  };
  former_names: { name: string; repo: string; time: number };
  log: {
    repo: string;
    generation: number;
    position: number;
    round: string;
    checksum: string;
    time: number;
    entry: string;
  };
  credentials: {
    id: string;
    kind: 'token' | 'key';
    digest: string;
    name: string;
    scope: string;
    public_key: string | null;
    created_at: number;
    created_by: string;
    expires_at: number | null;
  };
  webhooks: {
    id: string;
    url: string;
    repos: string;
    secret: string;
    created_at: number;
    holder: string;
    held_until: number;
    /** `types`, `refs` and `bounds` are JSON. */
    types: string | null;
    refs: string | null;
    owner: string | null;
    bounds: string | null;
  };
  deliveries: {
    webhook: string;
    repo: string;
    generation: number;
    position: number;
    name: string;
    time: number;
    due: number;
    attempts: number;
    failure: string | null;
  };
  /** A row points to a log entry of `bytes` bytes. `previous_name` is set for a rename. */
  feed: {
    seq: number;
    stamp: string;
    repo: string;
    generation: number;
    position: number;
    name: string;
    previous_name: string | null;
    time: number;
    bytes: number;
  };
  /** Entries that have no number yet. `entry` is the whole entry, and the other columns serve the filters. */
  audit_inbox: {
    id: string;
    time: number;
    action: string;
    actor_id: string;
    actor_name: string;
    repo_id: string | null;
    repo_name: string | null;
    entry: string;
  };
  audit: { seq: number } & Schema['audit_inbox'];
  /** The range of times in each block of consecutive numbers. */
  audit_blocks: { block: number; earliest: number; latest: number };
  push_mirrors: PushMirrorRow;
  /** `document` is the JSON of every policy, and `stamp` changes with it. */
  policies: { one: 1; stamp: string; document: string };
  issuers: {
    id: string;
    name: string;
    url: string;
    revision: string;
    settings: string;
    created_at: number;
    changed_at: number;
  };
  sign_ins: { issuer: string; subject: string; claims: string; issued_at: number };
  host_keys: { type: string; private_key: string };
  answers: { id: string; fingerprint: string; time: number; outcome: string | null; reply: string | null };
}

export function toRecord(row: Schema['repositories']): RepositoryRecord {
  return {
    id: row.id,
    name: row.name,
    objectFormat: row.object_format,
    head: row.head,
    provisionalHead: row.provisional_at === row.generation,
    replicas: JSON.parse(row.replicas),
    copies: row.copies,
    protections: JSON.parse(row.protections),
    public: row.public === 1 || undefined,
    epoch: row.epoch,
    writer: row.writer,
    generation: row.generation,
    checksum: row.checksum,
    round: row.round,
    logFloor: row.log_floor,
    createdAt: row.created_at,
    deletedAt: row.deleted_at,
    purged: row.purged === 1,
    forkedAt: row.forked_at,
    verifiedAt: row.verified_at,
    fault: row.fault,
    gitBytes: row.git_bytes,
    isMeasured: row.measured === 1,
    lfs: row.lfs_digest
      ? { objects: row.lfs_objects, bytes: row.lfs_bytes, locks: row.lfs_locks, digest: row.lfs_digest }
      : undefined,
  };
}

export function toRow(record: RepositoryRecord): Schema['repositories'] {
  return {
    id: record.id,
    name: record.name,
    object_format: record.objectFormat,
    head: record.head,
    provisional_at: record.provisionalHead ? record.generation : null,
    replicas: JSON.stringify(record.replicas),
    copies: record.copies,
    protections: JSON.stringify(record.protections),
    public: record.public ? 1 : 0,
    epoch: record.epoch,
    writer: record.writer,
    generation: record.generation,
    checksum: record.checksum,
    round: record.round,
    log_floor: record.logFloor,
    created_at: record.createdAt,
    deleted_at: record.deletedAt,
    purged: Number(record.purged),
    forked_at: record.forkedAt,
    verified_at: record.verifiedAt,
    fault: record.fault,
    git_bytes: record.gitBytes,
    measured: Number(record.isMeasured),
    lfs_objects: record.lfs?.objects ?? 0,
    lfs_bytes: record.lfs?.bytes ?? 0,
    lfs_locks: record.lfs?.locks ?? 0,
    lfs_digest: record.lfs?.digest ?? null,
  };
}
