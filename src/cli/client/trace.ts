import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { TransactionView, WriteAnswer } from '../../api/types.js';
import type { Client } from '../../client/client.js';
import { ComitiaError, messageOf } from '../../common/errors.js';
import { printNotice } from '../output.js';
import { show, type WriteFlags, writeCommand } from './command.js';
import { printTrace } from './trace-tables.js';

export interface TraceFlags extends WriteFlags {
  trace?: boolean;
}

/** A write is answered at a quorum. The trace waits this long for the slower nodes. */
const STRAGGLER_MS = 2000;
const POLL_MS = 25;

export function tracedCommand(parent: Command, name: string, description: string): Command {
  return writeCommand(parent, name, description).option('--trace', "show the phases, with each node's vote and timing");
}

/** Fetches a write's trace. It never throws, so that the exit status depends only on the write. */
async function fetchTrace(client: Client, id: string): Promise<TransactionView | undefined> {
  const deadline = performance.now() + STRAGGLER_MS;
  try {
    for (;;) {
      const trace = await client.transaction(id);
      if (trace.finished || performance.now() > deadline) return trace;
      await sleep(POLL_MS);
    }
  } catch (error) {
    printNotice(`no trace: ${messageOf(error)}`);
    return undefined;
  }
}

/** Prints the answer to a write. With `--trace` it also prints how the nodes voted, even if they refused the write. */
export async function traced<T extends WriteAnswer>(
  client: Client,
  flags: TraceFlags,
  write: Promise<T>,
  forPeople: (answer: T) => void,
  tables = { subtransactions: false },
): Promise<T> {
  const traceOf = async (id: unknown) => (flags.trace && typeof id === 'string' ? fetchTrace(client, id) : undefined);
  const answer = await write.catch(async (error: unknown) => {
    if (!(error instanceof ComitiaError)) throw error;
    const trace = await traceOf(error.details.transaction);
    if (trace && flags.json) error.details.trace = trace;
    else if (trace) printTrace(trace, tables);
    throw error;
  });
  const trace = await traceOf(answer.transaction);
  show(flags, { ...answer, trace }, () => {
    if (trace) printTrace(trace, tables);
    forPeople(answer);
  });
  return answer;
}
