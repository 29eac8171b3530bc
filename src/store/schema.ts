import type { ObjectFormat } from '../git/object-id.js';
import type { Migration } from '../sqlite/migrate.js';
import type { RepositoryRecord } from './store.js';

/** Times are milliseconds since 1970. `replicas`, `entry`, `outcome` and `reply` are JSON. */
export interface Schema {
  cluster: { id: string };
  nodes: { name: string; host: string; port: number };
  repositories: {
    id: string;
    name: string;
    object_format: ObjectFormat;
    head: string;
    replicas: string;
    epoch: number;
    generation: number;
    checksum: string;
    round: string;
    log_floor: number;
    created_at: number;
    deleted_at: number | null;
  };
  log: {
    repo: string;
    generation: number;
    position: number;
    round: string;
    checksum: string;
    time: number;
    entry: string;
  };
  answers: { id: string; fingerprint: string; time: number; outcome: string | null; reply: string | null };
}

export const MIGRATIONS: Migration[] = [
  [
    'create table cluster (id text not null)',
    'create table nodes (name text primary key, host text not null, port integer not null)',
    `create table repositories (
       id text primary key, name text not null, object_format text not null, head text not null,
       replicas text not null, epoch bigint not null, generation bigint not null, checksum text not null,
       round text not null, log_floor bigint not null, created_at bigint not null, deleted_at bigint)`,
    'create unique index live_names on repositories (name) where generation > 0 and deleted_at is null',
    'create index names on repositories (name, id)',
    `create table log (
       repo text not null, generation bigint not null, position integer not null, round text not null,
       checksum text not null, time bigint not null, entry text not null, primary key (repo, generation, position))`,
    'create index log_times on log (time)',
    'create table answers (id text primary key, fingerprint text not null, time bigint not null, outcome text, reply text)',
    'create index answer_times on answers (time)',
  ],
];

export function toRecord(row: Schema['repositories']): RepositoryRecord {
  const { object_format, replicas, log_floor, created_at, deleted_at, ...same } = row;
  return {
    ...same,
    objectFormat: object_format,
    replicas: JSON.parse(replicas),
    logFloor: log_floor,
    createdAt: created_at,
    deletedAt: deleted_at,
  };
}

export function toRow(record: RepositoryRecord): Schema['repositories'] {
  const { objectFormat, replicas, logFloor, createdAt, deletedAt, ...same } = record;
  return {
    ...same,
    object_format: objectFormat,
    replicas: JSON.stringify(replicas),
    log_floor: logFloor,
    created_at: createdAt,
    deleted_at: deletedAt,
  };
}
