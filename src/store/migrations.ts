import type { Rows } from '../database/database.js';
import type { Addition, Migration } from '../database/migrate.js';
import { recordLoggedRenames } from './logged-renames.js';
import type { Schema } from './schema.js';

const LFS: Addition<Schema> = {
  adds: [
    'alter table repositories add column lfs_objects bigint not null default 0',
    'alter table repositories add column lfs_bytes bigint not null default 0',
    'alter table repositories add column lfs_locks bigint not null default 0',
    'alter table repositories add column lfs_digest text',
  ],
};

const POLICIES: Addition<Schema> = {
  adds: ['create table policies (one integer primary key, stamp text not null, document text not null)'],
};

const EVENTS: Addition<Schema> = {
  adds: [
    'alter table webhooks add column types text',
    'alter table webhooks add column refs text',
    'alter table webhooks add column owner text',
    'alter table webhooks add column bounds text',
    `create table feed (
       seq bigint primary key, stamp text not null, repo text not null, generation bigint not null,
       position integer not null, name text not null, previous_name text, time bigint not null, bytes bigint not null)`,
    'alter table repositories add column fed bigint not null default 0',
    'alter table repositories add column fed_name text',
    'create index unfed on repositories (id) where fed < announced',
  ],
};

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
      // This comes last, since it blocks running coordinators until the migration commits.
      'alter table repositories add column provisional_at bigint',
    ],
  },
  {
    adds: [
      `create table audit_inbox (
         id text primary key, time bigint not null, action text not null, actor_id text not null,
         actor_name text not null, repo_id text, repo_name text, entry text not null)`,
      `create table audit (
         seq bigint primary key, id text not null unique, time bigint not null, action text not null,
         actor_id text not null, actor_name text not null, repo_id text, repo_name text, entry text not null)`,
      'create index audit_by_action on audit (action, seq)',
      'create index audit_by_actor_id on audit (actor_id, seq)',
      'create index audit_by_actor_name on audit (actor_name, seq)',
      'create index audit_by_repo_id on audit (repo_id, seq)',
      'create index audit_by_repo_name on audit (repo_name, seq)',
      'create table audit_blocks (block bigint primary key, earliest bigint not null, latest bigint not null)',
    ],
  },
  LFS,
  {
    adds: [
      `create table push_mirrors (
         id text primary key, repo text not null, url text not null unique, refs text not null, lfs integer not null,
         username text, password text, created_at bigint not null, paused text, pushed_generation bigint not null,
         pushed_round text not null, pushed_at bigint not null, lfs_checked text not null, due bigint not null,
         failures integer not null, error text, failed_at bigint not null, holder text not null,
         held_until bigint not null, lfs_awaited text not null, refused_round text not null)`,
      'create index push_mirrors_by_repo on push_mirrors (repo, id)',
    ],
  },
  { adds: ['alter table repositories add column public integer not null default 0'] },
  POLICIES,
  {
    adds: [
      `create table issuers (
         id text primary key, name text not null unique, url text not null unique, revision text not null,
         settings text not null, created_at bigint not null, changed_at bigint not null)`,
      `create table sign_ins (
         issuer text not null, subject text not null, claims text not null, issued_at bigint not null,
         primary key (issuer, subject))`,
      'create index credentials_by_creator on credentials (created_by)',
    ],
  },
  {
    adds: [
      'alter table repositories add column git_bytes bigint not null default 0',
      // The index may not name the column that every push changes, or PostgreSQL would write each index for each push.
      'alter table repositories add column measured integer not null default 0',
      'create index unmeasured on repositories (id) where measured = 0 and purged = 0',
    ],
  },
  EVENTS,
];

/** The row that makes every release without this addition refuse the store from now on. */
function requiring(addition: Addition<Schema>): Rows {
  return { table: 'migrations', rows: [{ version: MIGRATIONS.indexOf(addition) + 1 }], onConflict: 'do nothing' };
}

/** An older coordinator would send a webhook every entry, whatever its filters, its owner and the allowed hosts. */
export const REQUIRE_RESTRICTED_WEBHOOKS = requiring(EVENTS);
/** An older coordinator would ignore the policies. */
export const REQUIRE_POLICIES = requiring(POLICIES);
/** An older coordinator would leave the LFS tables out of its backups and recoveries. */
export const REQUIRE_LFS = requiring(LFS);
