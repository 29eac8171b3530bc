import type { NodeView } from '../../src/api/types.js';
import { h } from '../dom.js';
import { counted, size } from '../format.js';
import { pill, type Tone } from './common.js';

function conditionOf(node: NodeView): [tone: Tone, word: string, why?: string] {
  if (node.state === 'removed') return ['plain', 'removed', 'Its replicas are being rebuilt elsewhere'];
  if (!node.healthy) return ['bad', 'down', node.problem];
  if (node.writeProblem) return ['bad', 'read-only', node.writeProblem];
  if (node.repairProblem) return ['bad', 'cannot catch up', node.repairProblem];
  if (node.repairProblem) return ['bad', 'repair fails', node.repairProblem];
  if (node.staleReplicas > 0) return ['warn', 'catching up', `${counted(node.staleReplicas, 'replica')} to repair`];
  return node.state === 'draining' ? ['warn', 'draining', node.moveProblem] : ['good', 'up', node.moveProblem];
}

export function nodeCard(node: NodeView): Element {
  const { name, address, zone, disk, version, gitVersion, replicas, safeToStop } = node;
  const [tone, word, why] = conditionOf(node);
  const used = disk?.totalBytes ? 1 - disk.freeBytes / disk.totalBytes : 0;
  const fill = used > 0.95 ? 'bad' : used > 0.9 ? 'warn' : 'plain';
  return h(
    `section.card.node.${tone}`,
    { 'aria-label': name },
    h('header', {}, h('h2', {}, name), pill(tone, word)),
    h(
      'p.muted',
      { title: version ? `Comitia ${version}, Git ${gitVersion}` : undefined },
      [address, zone, counted(replicas, 'replica')].filter(Boolean).join(' · '),
    ),
    h(
      `svg.gauge.${fill}`,
      { role: 'img', 'aria-label': `${Math.round(used * 100)}% of the disk is used` },
      h('rect', { width: `${used * 100}%`, height: '100%', rx: 3 }),
    ),
    h(
      'p.spread',
      {},
      h('span', {}, disk ? `Disk ${Math.round(used * 100)}% used` : 'Disk unknown'),
      h('span', {}, disk && `${size(disk.freeBytes)} free of ${size(disk.totalBytes)}`),
    ),
    h(why ? 'p.why' : 'p.muted', {}, why ?? (safeToStop ? 'Safe to stop' : 'Not safe to stop')),
  );
}
