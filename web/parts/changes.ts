import type { Change, ChangeList, PartCondition } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { clock, duration } from '../format.js';
import { card, link, prose, type Tone } from './common.js';

const SHOWN = 6;

const CONDITIONS: Record<PartCondition, [Tone, string]> = {
  up: ['good', 'is up'],
  down: ['bad', 'is down'],
  readOnly: ['bad', 'takes no writes'],
  catchingUp: ['warn', 'is catching up'],
  draining: ['warn', 'is draining'],
  removed: ['plain', 'has been removed'],
};
const RECOVERIES: Partial<Record<PartCondition, string>> = {
  down: 'is back',
  readOnly: 'takes writes again',
  catchingUp: 'has caught up',
};

function subjectOf({ part, name }: Change): string {
  if (part === 'store') return 'The store';
  return part === 'node' ? `${name}` : `The coordinator${name ? ` ${name}` : ''}`;
}

function describe({ part, condition, was, afterMs, why }: Change): string {
  const after = afterMs === undefined ? '' : ` after ${duration(afterMs)}`;
  if (part === 'spool') return why ? `takes no large packs: ${why}` : `takes large packs again${after}`;
  if (part === 'coordinator' && condition === 'removed') return 'has left';
  const recovery = was && (condition === 'up' || condition === 'draining') && RECOVERIES[was];
  if (recovery) return recovery + after;
  return `${was ? '' : 'has joined, and '}${CONDITIONS[condition][1]}${why ? `: ${why}` : ''}`;
}

/**
 * An empty card is hidden rather than left out, so that the elements after it keep their positions and are not rebuilt.
 */
export function changesCard({ since, changes }: ChangeList, showsAll: boolean): Child {
  if (changes.length === 0) return h('section', { hidden: '' });
  const items = (showsAll ? changes : changes.slice(0, SHOWN)).map((change) => {
    const text = prose(`${subjectOf(change)} ${describe(change)}`);
    const time = h('time.muted.whole', { datetime: change.time }, clock(change.time));
    return h('li', {}, time, h(`span.change.${CONDITIONS[change.condition][0]}`, {}, text));
  });
  const toggle = showsAll ? link('', {}, 'Show fewer') : link('', { changes: 'all' }, `Show all ${changes.length}`);
  const aside = [h('span', {}, `watched since ${clock(since)}`), changes.length > SHOWN && toggle];
  return card('Changes', aside, h('ol.changes', {}, items));
}
