/**
 * Loaded into a node or a coordinator with `--import`. The test sends it traps over IPC, and it wraps methods of the
 * product's classes with them. The product itself has no switch for faults.
 */

import { syncBuiltinESMExports } from 'node:module';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type { ErrorCode, ErrorDetails } from '../../dist/common/errors.js';
import type { FaultPoint } from './fault-points.js';

/** A trap springs once, on the first call whose arguments' JSON includes `matching`, after `skip` such calls. */
export interface Trap {
  id: number;
  at: 'before' | 'after';
  point: FaultPoint;
  /** The action `watch` only reports the call, and so suits a synchronous method too. */
  action: 'kill' | 'freeze' | 'hold' | 'fail' | 'watch';
  skip?: number;
  matching?: string;
  /** Makes the trap spring on every later call too. One release ends all its holds. */
  repeats?: boolean;
  /** The code of the error that `fail` throws. Without a code it throws a plain `Error`. */
  code?: ErrorCode;
  details?: ErrorDetails;
}

export type Order = { trap: Trap } | { release: number } | { measure: 'peakBytes' | 'liveBytes' };

export interface Report {
  /** The ID of a trap that is now set, or that could not be set because of `error`. */
  set?: number;
  error?: string;
  sprung?: number;
  peakBytes?: number;
  liveBytes?: number;
}

interface Hold {
  released: Promise<void>;
  release(): void;
}

const holds = new Map<number, Hold>();

/** A release may arrive before its trap has sprung, and then the trap does not hold. */
function holdOf(id: number): Hold {
  let hold = holds.get(id);
  if (!hold) {
    let release = () => {};
    const released = new Promise<void>((resolve) => {
      release = resolve;
    });
    hold = { released, release };
    holds.set(id, hold);
  }
  return hold;
}

function report(message: Report): Promise<unknown> {
  return new Promise((sent) => process.send?.(message, sent));
}

const ACTIONS: Record<Trap['action'], (trap: Trap) => unknown> = {
  kill: () => process.kill(process.pid, 'SIGKILL'),
  freeze: () => process.kill(process.pid, 'SIGSTOP'),
  hold: ({ id }) => holdOf(id).released,
  fail: async ({ code, details }) => {
    const { ComitiaError } = await import('../../dist/common/errors.js');
    throw code ? new ComitiaError(code, 'injected fault', details) : new Error('injected fault');
  },
  watch: () => {},
};

async function set(trap: Trap): Promise<void> {
  const { method, loadPrototype } = (await import('./fault-points.js')).lookUp(trap.point);
  const prototype = await loadPrototype();
  const original = prototype[method];
  // The compiler cannot tell a method from a field that holds a function.
  if (!original) throw new Error(`${trap.point} is not on the prototype of its class`);
  let skip = trap.skip ?? 0;
  const spring = async () => {
    await report({ sprung: trap.id });
    await ACTIONS[trap.action](trap);
  };
  const springIn = async (self: unknown, args: unknown[]) => {
    if (trap.at === 'before') await spring();
    const result = await original.apply(self, args);
    if (trap.at === 'after') await spring();
    return result;
  };
  prototype[method] = function (...args) {
    const matches = !trap.matching || JSON.stringify(args).includes(trap.matching);
    if (!matches || (trap.repeats ? skip-- > 0 : skip-- !== 0)) return original.apply(this, args);
    if (trap.action !== 'watch') return springIn(this, args);
    void report({ sprung: trap.id });
    return original.apply(this, args);
  };
  syncBuiltinESMExports();
  void report({ set: trap.id });
}

const MEASURES = {
  peakBytes: () => process.resourceUsage().maxRSS * 1024,
  liveBytes() {
    setFlagsFromString('--expose-gc');
    runInNewContext('gc')();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return heapUsed + arrayBuffers;
  },
};

function obey(order: Order): void {
  if ('trap' in order) set(order.trap).catch((error: Error) => report({ set: order.trap.id, error: error.message }));
  else if ('measure' in order) void report({ [order.measure]: MEASURES[order.measure]() });
  else holdOf(order.release).release();
}

// The bundle has this hook in every process. In a server that `comitia up` starts, the channel is the product's own.
if (process.env.TEST_TRAPS && process.channel) {
  process.on('message', obey);
  // A test run that dies leaves no server behind.
  process.on('disconnect', () => process.exit(1));
  process.channel.unref();
}
