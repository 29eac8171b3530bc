/** Whether the cluster serves its clients, and the parts other than nodes on which that depends. */

import type { ClusterView, ServiceView } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { clock, counted } from '../format.js';
import { pill, prose, type Tone } from './common.js';

const SERVICE_TONES: Record<ServiceView['state'], Tone> = { ok: 'good', partial: 'warn', refused: 'bad' };
const SERVICE_WORDS: Record<ServiceView['state'], string> = {
  ok: 'work',
  partial: 'partly refused',
  refused: 'refused',
};

/** The headline for the cluster, which names its most serious problem. */
export function verdict({ reads, writes, health, nodes, missingCoordinators = [] }: ClusterView): [Tone, string] {
  const repositories = (count: number): string => counted(count, 'repository is', 'repositories are');
  const down = nodes.filter((node) => node.state !== 'removed' && !node.healthy).length;
  const readOnly = nodes.filter((node) => node.writeProblem).length;
  const missing = missingCoordinators.length;
  if (writes.state !== 'ok') {
    const which = writes.state === 'refused' ? 'Writes' : 'Some writes';
    const rest = { ok: 'Reads work', partial: 'Some reads fail', refused: 'Reads fail' }[reads.state];
    return ['bad', `${which} are refused. ${rest}.`];
  }
  if (health.unavailable > 0) return ['bad', `${repositories(health.unavailable)} unavailable`];
  if (health.damaged > 0) return ['bad', `${repositories(health.damaged)} damaged`];
  if (down > 0) return ['warn', `${counted(down, 'node is', 'nodes are')} down`];
  if (readOnly > 0) return ['warn', `${counted(readOnly, 'node')} cannot write`];
  if (missing > 0) return ['warn', `${counted(missing, 'coordinator is', 'coordinators are')} down`];
  if (health.underReplicated > 0) return ['warn', `${repositories(health.underReplicated)} under-replicated`];
  return ['good', 'Every replica is current'];
}

function statusCard(title: string, tone: Tone, word: string, why: string | undefined, note?: Child): Element {
  return h(
    `section.card.node.status.${tone}`,
    { 'aria-label': title },
    h('header', {}, h('h2', {}, title), pill(tone, word), h('div.aside', {}, note)),
    why && h('p.why', {}, prose(why)),
  );
}

export function serviceCards({ reads, writes, failedWrites }: ClusterView): Element {
  const cardOf = (title: string, { state, why }: ServiceView, note?: Child): Element =>
    statusCard(title, SERVICE_TONES[state], SERVICE_WORDS[state], why, note);
  const failed = `${counted(failedWrites, 'write')} failed in the last 5 min`;
  return h(
    'div.pair',
    {},
    cardOf('Writes', writes, failedWrites > 0 ? h('b.why.bad', {}, failed) : 'none failed in the last 5 min'),
    cardOf('Reads', reads),
  );
}

/** The store and a lone coordinator get a card only while they have a problem. */
export function coordinatorCards({ coordinators, missingCoordinators = [], storeProblem }: ClusterView): Element {
  const isAlone = coordinators.length + missingCoordinators.length === 1;
  const live = coordinators.flatMap(({ address, self, spoolProblem, storeProblem: own }) => {
    // A problem that the store's own card shows is not repeated.
    const why = [spoolProblem, own !== storeProblem && own].filter(Boolean).join('; ');
    if (isAlone && !why) return [];
    const title = address ? `Coordinator ${address}` : 'Coordinator';
    const note = self && !isAlone && 'serves this page';
    return [{ title, card: statusCard(title, why ? 'bad' : 'good', why ? 'impaired' : 'up', why, note) }];
  });
  const missing = missingCoordinators.map(({ address, lastSeenAt }) => {
    const title = `Coordinator ${address}`;
    return {
      title,
      card: statusCard(
        title,
        'bad',
        'down',
        `It does not answer, and was last seen at ${clock(lastSeenAt)}. If it is gone for good, run comitia cluster remove-coordinator.`,
      ),
    };
  });
  const cards = [...live, ...missing].sort((a, b) => a.title.localeCompare(b.title)).map(({ card }) => card);
  if (storeProblem) cards.push(statusCard('Store', 'bad', 'read-only', storeProblem));
  return cards.length > 0 ? h('div.nodes', {}, cards) : h('div', { hidden: '' });
}
