import { Slices } from '../common/slices.js';
import { asLines } from './run.js';

const LINES_AT_ONCE = 2000;

/** Like `asLines`, but a few lines at a time, because there can be a line for each ref. */
export async function* lineChunks(lines: Iterable<string>, slices = new Slices()): AsyncGenerator<Buffer> {
  const held: string[] = [];
  for (const line of lines) {
    if (held.push(line) === LINES_AT_ONCE) yield Buffer.from(asLines(held.splice(0)), 'latin1');
    if (slices.due) await slices.pause();
  }
  yield Buffer.from(asLines(held), 'latin1');
}
