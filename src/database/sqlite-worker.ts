import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import Database from 'libsql';
import { messageOf } from '../common/errors.js';

export interface WorkerOptions {
  path: string;
  exclusive: boolean;
}

export interface Script {
  id: number;
  statements: { sql: string; parameters: readonly unknown[] }[];
  /** The other statements run only if the first changes a row. */
  isConditional: boolean;
}

/** The result of a script's first statement. */
export type Result = { rows: unknown[]; changes: number };
/** `committing` is set only if the whole transaction failed, which is the database's fault and not the script's. */
export type WorkerReply = { id: number; result: Result } | { id: number; error: string; committing?: boolean };
type Prepared = { statement: Database.Statement; returnsRows: boolean };

const BUSY_TIMEOUT_MS = 3000;
const CACHED_STATEMENTS = 200;
const GROUPED_SCRIPTS = 256;
const CHECKPOINT = 'pragma wal_checkpoint(truncate)';
const NOTHING: Result = { rows: [], changes: 0 };

const port = parentPort as MessagePort;
const { path, exclusive } = workerData as WorkerOptions;
const cache = new Map<string, Prepared>();
let database: Database.Database | undefined;
/** True between the message `begin immediate` and the message `commit` or `rollback`. */
let interactive = false;
let waitsForLock = true;

function open(): Database.Database {
  if (database) return database;
  const opened = new Database(path);
  opened.exec(`pragma busy_timeout = ${BUSY_TIMEOUT_MS}`);
  if (exclusive) opened.exec('pragma locking_mode = exclusive');
  opened.exec('pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on');
  opened.exec('pragma journal_size_limit = 16777216');
  database = opened;
  return opened;
}

function execute({ sql, parameters }: Script['statements'][number]): Result {
  let prepared = cache.get(sql);
  if (!prepared) {
    if (cache.size >= CACHED_STATEMENTS) cache.clear();
    const statement = open().prepare(sql);
    prepared = { statement, returnsRows: statement.columns().length > 0 };
    cache.set(sql, prepared);
  }
  const { statement, returnsRows } = prepared;
  if (returnsRows) return { rows: statement.all(parameters), changes: 0 };
  return { rows: [], changes: statement.run(parameters).changes };
}

function perform({ statements: [first, ...rest], isConditional }: Script): Result {
  const result = first ? execute(first) : NOTHING;
  if (!isConditional || result.changes > 0) for (const statement of rest) execute(statement);
  return result;
}

function attempt({ id }: Script, task: () => Result): WorkerReply {
  try {
    return { id, result: task() };
  } catch (error) {
    return { id, error: messageOf(error) };
  }
}

function control(sql: string): Result {
  // After some failures, such as a full disk, SQLite has rolled back by itself.
  if (sql !== 'rollback' || database?.inTransaction) open().exec(sql);
  return NOTHING;
}

/** Reads share this thread, so while another program keeps the lock, only the first write waits for it. */
function waitForLock(waits: boolean): void {
  if (waits !== waitsForLock) database?.exec(`pragma busy_timeout = ${waits ? BUSY_TIMEOUT_MS : 0}`);
  waitsForLock = waits;
}

/**
 * Runs all the scripts in one transaction, and so with one sync. The write lock is only ever taken through `exec`: when
 * a prepared statement finds the database locked, libsql leaves it running, and SQLite then commits no later write.
 */
function commitTogether(scripts: Script[]): WorkerReply[] {
  let committing = false;
  try {
    control('begin immediate');
    const replies = scripts.map((script) => {
      control('savepoint script');
      const reply = attempt(script, () => perform(script));
      if ('error' in reply && !open().inTransaction) throw new Error(reply.error);
      control('error' in reply ? 'rollback to script; release script' : 'release script');
      return reply;
    });
    committing = true;
    control('commit');
    waitForLock(true);
    return replies;
  } catch (error) {
    control('rollback');
    if (messageOf(error).includes('database is locked')) waitForLock(false);
    return scripts.map(({ id }) => ({ id, error: messageOf(error), committing }));
  }
}

function answerAlone(script: Script, sql: string): WorkerReply {
  return attempt(script, () => {
    if (sql === 'vacuum') return control('vacuum; pragma wal_checkpoint(truncate)');
    if (sql === CHECKPOINT) return control(sql);
    if (sql === 'commit' || sql === 'rollback') interactive = false;
    else if (sql !== 'begin immediate') {
      if (interactive && !open().inTransaction) throw new Error('the transaction has been rolled back');
      return perform(script);
    }
    control(sql);
    interactive = sql === 'begin immediate';
    return NOTHING;
  });
}

port.on('message', (first: Script | 'close') => {
  const writes: Script[] = [];
  const flush = (): void => {
    if (writes.length > 0) port.postMessage(commitTogether(writes.splice(0)));
  };
  for (let message: Script | 'close' | undefined = first; message; message = receiveMessageOnPort(port)?.message) {
    if (message === 'close') {
      flush();
      database?.close();
      return port.close();
    }
    const sql = message.statements[0]?.sql ?? '';
    const followsWrites = sql === 'begin immediate' || sql === 'vacuum' || sql === CHECKPOINT;
    if (followsWrites) flush();
    if (interactive || followsWrites || /^(select|begin|rollback)\b/.test(sql))
      port.postMessage([answerAlone(message, sql)]);
    else if (writes.push(message) >= GROUPED_SCRIPTS) break;
  }
  flush();
});
