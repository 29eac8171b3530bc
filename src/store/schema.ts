import type { Addition, Migration } from '../database/migrate.js';
import type { ObjectFormat } from '../git/object-id.js';
import { recordLoggedRenames } from './logged-renames.js';
import type { NodeState } from './members.js';
import type { RepositoryRecord } from './store.js';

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
    /** HEAD is provisional while this equals `generation`. So a decision by a release that ignores it ends that. */
    provisional_at: number | null;
    /** These two are the webhooks' mark, which no decision sets. */
    announced?: number;
    announced_name?: string | null;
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
  host_keys: { type: string; private_key: string };
  answers: { id: string; fingerprint: string; time: number; outcome: string | null; reply: string | null };
}

export const MIGRATIONS: (Migration | Addition<Schema>)[] = [
  [
    'create table cluster (one integer primary key, id text not null)',
    'create table nodes (name text primary key, host text not null, port integer not null, state text not null)',
    'create table coordinators (address text primary key, seen bigint not null)',
    `create table repositories (
       id text primary key, name text not null, object_format text not null, head text not null,
       replicas text not null, copies integer not null, protections text not null, epoch bigint not null, writer text,
       generation bigint not null, checksum text not null, round text not null, log_floor bigint not null,
       created_at bigint not null, deleted_at bigint, purged integer not null, forked_at bigint not null,
       verified_at bigint not null, fault text, announced bigint not null default 0, announced_name text)`,
    'create unique index live_names on repositories (name) where generation > 0 and deleted_at is null',
    'create index names on repositories (name, id)',
    'create index deletions on repositories (deleted_at) where purged = 0 and deleted_at is not null',
    'create index reservations on repositories (created_at) where purged = 0 and generation = 0',
    'create index verifications on repositories (verified_at) where purged = 0',
    `create table log (
       repo text not null, generation bigint not null, position integer not null, round text not null,
       checksum text not null, time bigint not null, entry text not null, primary key (repo, generation, position))`,
    'create index log_times on log (time)',
    'create table answers (id text primary key, fingerprint text not null, time bigint not null, outcome text, reply text)',
    'create index answer_times on answers (time)',
    `create table credentials (
       id text primary key, kind text not null, digest text not null, name text not null, scope text not null,
       public_key text, created_at bigint not null, created_by text not null, expires_at bigint, unique (kind, digest))`,
    'create index credential_expiries on credentials (expires_at)',
    'create index unannounced on repositories (id) where announced < generation',
    `create table webhooks (
       id text primary key, url text not null, repos text not null, secret text not null, created_at bigint not null,
       holder text not null, held_until bigint not null)`,
    `create table deliveries (
       webhook text not null, repo text not null, generation bigint not null, position integer not null,
       name text not null, time bigint not null, due bigint not null, attempts integer not null, failure text,
       primary key (webhook, repo, generation, position))`,
    'create index due_deliveries on deliveries (webhook, due, time)',
    'create index delivery_times on deliveries (time)',
    'create table host_keys (type text primary key, private_key text not null)',
  ],
  {
    adds: [
      'create table former_names (name text primary key, repo text not null, time bigint not null)',
      'create index former_names_by_repo on former_names (repo, time)',
      recordLoggedRenames,
      // Last, since running coordinators wait from here until the commit.
      'alter table repositories add column provisional_at bigint',
    ],
  },
];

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
  };
}

export function toRow(record: RepositoryRecord): Schema['repositories'] {
  const { objectFormat, provisionalHead, logFloor, createdAt, deletedAt, forkedAt, verifiedAt, ...same } = record;
  return {
    ...same,
    object_format: objectFormat,
    provisional_at: provisionalHead ? record.generation : null,
    replicas: JSON.stringify(record.replicas),
    protections: JSON.stringify(record.protections),
    log_floor: logFloor,
    created_at: createdAt,
    deleted_at: deletedAt,
    purged: Number(record.purged),
    forked_at: forkedAt,
    verified_at: verifiedAt,
  };
}
