import { parentPort, workerData } from 'node:worker_threads';
import Database from 'libsql';
import { messageOf } from '../common/errors.js';

export interface WorkerOptions {
  path: string;
  exclusive: boolean;
}
export type WorkerRequest = { sql: string; parameters: readonly unknown[] } | 'close';
export type WorkerReply = { rows: unknown[]; changes: number } | { error: string };

const BUSY_TIMEOUT_MS = 3000;
const CACHED_STATEMENTS = 200;

const { path, exclusive } = workerData as WorkerOptions;
const statements = new Map<string, { statement: Database.Statement; reads: boolean }>();
let database: Database.Database | undefined;

function open(): Database.Database {
  const opened = new Database(path);
  opened.exec(`pragma busy_timeout = ${BUSY_TIMEOUT_MS}`);
  if (exclusive) opened.exec('pragma locking_mode = exclusive');
  opened.exec('pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on');
  opened.exec('pragma journal_size_limit = 16777216');
  return opened;
}

function execute(sql: string, parameters: readonly unknown[]): WorkerReply {
  database ??= open();
  // After some failures, such as a full disk, SQLite has rolled back by itself.
  if (sql === 'rollback' && !database.inTransaction) return { rows: [], changes: 0 };
  let prepared = statements.get(sql);
  if (!prepared) {
    if (statements.size >= CACHED_STATEMENTS) statements.clear();
    const statement = database.prepare(sql);
    prepared = { statement, reads: statement.columns().length > 0 };
    statements.set(sql, prepared);
  }
  const { statement, reads } = prepared;
  return reads
    ? { rows: statement.all(parameters), changes: 0 }
    : { rows: [], changes: statement.run(parameters).changes };
}

parentPort?.on('message', (request: WorkerRequest) => {
  if (request === 'close') {
    database?.close();
    parentPort?.close();
    return;
  }
  try {
    parentPort?.postMessage(execute(request.sql, request.parameters));
  } catch (error) {
    parentPort?.postMessage({ error: messageOf(error) });
  }
});
