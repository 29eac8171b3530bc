/** The part of the journal that is an SQLite database. */

import type { Migration } from '../../database/migrate.js';
import type { Row } from './journal-tails.js';

export interface Schema {
  identity: { name: string; cluster_id: string | null };
  fences: { repo: string; epoch: number };
  records: { repo: string } & Omit<Row, 'pack'>;
  /** A record's pack has a row of its own, so that committing the record does not write the pack again. */
  packs: { repo: string; generation: number; pack: Uint8Array };
  /** Its one row has the salt of the log's current lap. */
  lap: { salt: number | null };
  /** In the current lap, the replica's entries before this position no longer count. */
  moved: { repo: string; position: number };
}

export const MIGRATIONS: Migration[] = [
  [
    'create table identity (name text not null, cluster_id text)',
    'create table fences (repo text primary key, epoch integer not null) without rowid',
    `create table records (
       repo text not null, generation integer not null, committed integer not null, facts text not null, body text,
       primary key (repo, generation))`,
    'create index precommitted on records (repo) where committed = 0',
  ],
  [
    `create table packs (
       repo text not null, generation integer not null, pack blob not null, primary key (repo, generation))`,
    'create table lap (salt integer)',
    'insert into lap values (null)',
    'create table moved (repo text primary key, position integer not null) without rowid',
  ],
];

export interface Statement {
  sql: string;
  parameters: unknown[];
}

export function statement(sql: string, ...parameters: unknown[]): Statement {
  return { sql, parameters };
}

export function insertion(
  repo: string,
  { generation, committed, facts, body, pack }: Row,
  verb = 'insert',
): Statement[] {
  const record = statement(`${verb} into records values (?, ?, ?, ?, ?)`, repo, generation, committed, facts, body);
  // The pack may be a view of a far larger buffer, all of which would be copied to SQLite's thread.
  return pack
    ? [record, statement(`${verb} into packs values (?, ?, ?)`, repo, generation, new Uint8Array(pack))]
    : [record];
}

/** Copies rows from the log. An earlier attempt that seemed to fail may have done so already. */
export function moving(repo: string, rows: Row[]): Statement[] {
  return rows.flatMap((row) => insertion(repo, row, 'replace'));
}

export function abortion(repo: string): Statement[] {
  const held = 'from records where repo = ? and committed = 0';
  return [
    statement(`delete from packs where repo = ? and generation in (select generation ${held})`, repo, repo),
    statement(`delete ${held}`, repo),
  ];
}
