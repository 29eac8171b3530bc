/**
 * Lists the nodes' changes of condition while the overview is open, since a node may recover before anyone has looked.
 */

import type { NodeView } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { clock, duration, visible } from '../format.js';
import { card, type Tone } from './common.js';
import { conditionOf } from './nodes.js';

const KEPT = 6;

const changes: { time: number; tone: Tone; text: string }[] = [];
/** Each node's condition. `since` is unknown for the condition that the node had when the page was opened. */
let conditions = new Map<string, { word: string; since?: number }>();

export function noteChanges(nodes: NodeView[]): void {
  const time = Date.now();
  const before = conditions;
  conditions = new Map();
  for (const node of nodes) {
    const [tone, word, why] = conditionOf(node);
    const was = before.get(node.name);
    if (before.size === 0 || was?.word === word) {
      conditions.set(node.name, was ?? { word });
      continue;
    }
    conditions.set(node.name, { word, since: time });
    const after = was?.since === undefined ? '' : ` after ${duration(time - was.since)}`;
    changes.unshift({ time, tone, text: `${node.name} ${describe(was?.word, word, after)}${why ? `: ${why}` : ''}` });
  }
  changes.splice(KEPT);
}

function describe(was: string | undefined, now: string, after: string): string {
  if (was === undefined) return `has joined, and is ${now}`;
  if (was === 'down' && now !== 'removed')
    return `is back${after}, and ${now === 'up' ? 'has caught up' : `is ${now}`}`;
  return was === 'catching up' && now === 'up' ? `has caught up${after}` : `is ${now}`;
}

/**
 * An empty card is hidden rather than left out, so that the elements after it keep their positions and are not rebuilt.
 */
export function changesCard(): Child {
  if (changes.length === 0) return h('section', { hidden: '' });
  const items = changes.map(({ time, tone, text }) =>
    h('li', {}, h('time.muted', {}, clock(time)), h(`span.change.${tone}`, {}, visible(text))),
  );
  return card('Changes', 'while the overview was open', h('ol.changes', {}, items));
}
