import { Slices } from '../../../dist/common/slices.js';
import { running } from './scheduler.js';

/**
 * Ends the product's slices at random. The clock stands still while code runs, so no slice would end by itself, and
 * nothing would ever happen in the middle of a long task. With a `share` of zero, no choice is drawn.
 */
export function pauseSlices(share: number): void {
  Object.defineProperty(Slices.prototype, 'due', { get: () => share > 0 && running.random.chance(share) });
  Slices.prototype.pause = async function (this: Slices): Promise<void> {
    await running.sleep(running.random.between(0.01, 10));
    this.signal?.throwIfAborted();
  };
}
