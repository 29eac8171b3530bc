/**
 * Checks the history of one repository against a single copy of its refs. An operation has `start` and `end`, and is
 *
 * - a read, `{saw: {ref: value}}`, or
 * - a write, `{updates: [{ref, old, new}], outcome}`, which sets all its refs if all have their old values.
 *
 * A write's outcome is `applied`; `refused`, because a ref was not at its old value (`saw` has it, if the answer said);
 * `failed`, which means "not applied" for any other reason; or `unknown`, so it may apply at any time, or never.
 *
 * The check goes through the history once, and keeps every world that could explain it so far. A world is the refs,
 * and which of the operations under way have already taken effect.
 */

/** Returns nothing, or the first operation that no order explains. The history must end with a read of every ref. */
export function findViolation(initial, history) {
  const events = relevant(history).flatMap((operation) => [
    { at: operation.start, operation, isEnd: false },
    ...(operation.outcome === 'unknown' ? [] : [{ at: operation.end, operation, isEnd: true }]),
  ]);
  events.sort((a, b) => a.at - b.at || a.isEnd - b.isEnd);

  const underWay = new Set();
  let worlds = [{ refs: initial, done: [] }];
  for (const { operation, isEnd } of events) {
    if (!isEnd) {
      underWay.add(operation);
      continue;
    }
    const next = worldsAfter(operation, worlds, underWay);
    if (next.length === 0) return { operation: history[operation.id], possible: worlds.map(({ refs }) => refs) };
    const past = [...underWay].filter(({ id }) => next.every(({ done }) => done.includes(id)));
    for (const over of past) underWay.delete(over);
    worlds = next.map(({ refs, done }) => ({ refs, done: done.filter((id) => !past.some((over) => over.id === id)) }));
  }
  return undefined;
}

/**
 * A write that failed has no place in any order, so whoever sees it is the violation. An unknown write that applied
 * was either replaced by a write that names its value, or seen by the last read. If neither, it can be left out.
 */
function relevant(history) {
  const named = new Set();
  for (const { saw = {}, updates = [] } of history) {
    for (const [ref, value] of Object.entries(saw)) named.add(`${ref} ${value}`);
    for (const { ref, old } of updates) named.add(`${ref} ${old}`);
  }
  const hasLeftTraces = ({ updates }) => updates.some((update) => named.has(`${update.ref} ${update.new}`));
  return history
    .map((operation, id) => ({ ...operation, id }))
    .filter(
      (operation) => operation.outcome !== 'failed' && (operation.outcome !== 'unknown' || hasLeftTraces(operation)),
    );
}

const changesRefs = ({ outcome }) => outcome === 'applied' || outcome === 'unknown';

function fits(operation, refs) {
  const { saw = {}, updates, outcome } = operation;
  if (!Object.entries(saw).every(([ref, value]) => refs[ref] === value)) return false;
  return !updates || updates.every(({ ref, old }) => refs[ref] === old) === (outcome !== 'refused');
}

/** The worlds in which `ending` has taken effect, after any writes that are under way. */
function worldsAfter(ending, worlds, underWay) {
  if (!underWay.has(ending)) return worlds;
  const found = [];
  const visited = new Set();
  const visit = (refs, before) => {
    const possible = [...underWay].filter((operation) => !before.includes(operation.id) && fits(operation, refs));
    // What changes nothing loses nothing by taking effect as early as it can.
    const done = [...before, ...possible.filter((operation) => !changesRefs(operation)).map(({ id }) => id)];
    const key = JSON.stringify([refs, done.sort()]);
    if (visited.has(key)) return;
    visited.add(key);
    if (done.includes(ending.id)) return void found.push({ refs, done });
    for (const { id, updates } of possible.filter(changesRefs)) {
      visit({ ...refs, ...Object.fromEntries(updates.map((update) => [update.ref, update.new])) }, [...done, id]);
    }
  };
  for (const { refs, done } of worlds) visit(refs, done);
  return found;
}
