import { FULL_GRANT } from '../../../dist/access/grant.js';
import type { Coordinator } from '../../../dist/coordinator/coordinator.js';
import type { Caller } from '../../../dist/coordinator/write/idempotency.js';
import type { CoordinatorMachine } from '../cluster/coordinator-machine.js';
import type { World } from '../world.js';

export const PATIENCE_MS = 4000;

/** The coordinator that a request goes to. By default it is any that is running. */
export type Via = CoordinatorMachine | undefined;

/** Runs `task` in a coordinator's process. Resolves when the task has ended, or after `patienceMs`. */
export function dispatch(
  world: World,
  via: Via,
  what: string,
  task: (coordinator: Coordinator) => Promise<unknown>,
  patienceMs = PATIENCE_MS,
): Promise<void> {
  const { scheduler, random, coordinators } = world;
  const { accept, process, coordinator } = via ?? random.pickIfAny(coordinators.filter((one) => one.accept)) ?? {};
  if (!accept || !process || !coordinator) return Promise.resolve();
  return new Promise((resolve) => {
    world.later(patienceMs, resolve);
    scheduler.after(0, process, async () => {
      world.note(`takes ${what}`);
      await task(coordinator).catch((error: Error) => {
        world.checkError(error);
        world.note(`fails ${what}: ${error.message}`);
      });
      world.later(0, resolve);
    });
  });
}

export function callerFor(name: string): Caller {
  return { actor: { tokenId: 'client', name }, grant: FULL_GRANT };
}
