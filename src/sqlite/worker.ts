import { parentPort, workerData } from 'node:worker_threads';
import Database from 'libsql';
import { messageOf } from '../common/errors.js';

export interface WorkerOptions {
  path: string;
  exclusive: boolean;
}
export type WorkerRequest = { sql: string; parameters: readonly unknown[] } | 'close';
export type WorkerReply = { rows: unknown[]; changes: number } | { error: string };
type Prepared = { statement: Database.Statement; reads: boolean };

const BUSY_TIMEOUT_MS = 3000;
const CACHED_STATEMENTS = 200;

const { path, exclusive } = workerData as WorkerOptions;
const statements = new Map<string, Prepared>();
let database: Database.Database | undefined;

function open(): Database.Database {
  const opened = new Database(path);
  opened.exec(`pragma busy_timeout = ${BUSY_TIMEOUT_MS}`);
  if (exclusive) opened.exec('pragma locking_mode = exclusive');
  opened.exec('pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on');
  opened.exec('pragma journal_size_limit = 16777216');
  return opened;
}

function prepare(db: Database.Database, sql: string): Prepared {
  let prepared = statements.get(sql);
  if (!prepared) {
    if (statements.size >= CACHED_STATEMENTS) statements.clear();
    const statement = db.prepare(sql);
    prepared = { statement, reads: statement.columns().length > 0 };
    statements.set(sql, prepared);
  }
  return prepared;
}

/**
 * libsql leaves a prepared statement running when it finds the database locked, and SQLite then commits no later
 * write. So the lock is only ever taken by `exec`, and a prepared statement writes only inside a transaction.
 */
function execute(db: Database.Database, sql: string, parameters: readonly unknown[]): WorkerReply {
  if (['begin immediate', 'commit', 'rollback'].includes(sql)) {
    // After some failures, such as a full disk, SQLite has rolled back by itself.
    if (sql !== 'rollback' || db.inTransaction) db.exec(sql);
    return { rows: [], changes: 0 };
  }
  const { statement, reads } = prepare(db, sql);
  if (reads) return { rows: statement.all(parameters), changes: 0 };
  if (db.inTransaction) return { rows: [], changes: statement.run(parameters).changes };
  db.exec('begin immediate');
  try {
    const reply = execute(db, sql, parameters);
    db.exec('commit');
    return reply;
  } finally {
    execute(db, 'rollback', []);
  }
}

parentPort?.on('message', (request: WorkerRequest) => {
  if (request === 'close') {
    database?.close();
    parentPort?.close();
    return;
  }
  try {
    database ??= open();
    parentPort?.postMessage(execute(database, request.sql, request.parameters));
  } catch (error) {
    parentPort?.postMessage({ error: messageOf(error) });
  }
});
