import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { NodeView, RebalanceAnswer } from '../../api/cluster.js';
import type { Client } from '../../client/client.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { formatAddress } from '../../common/network.js';
import { parseGiven } from '../config/settings.js';
import { integer, namedAddress } from '../config/values.js';
import { counted, printLine, printNotice } from '../output.js';
import { checkedOption, type ReadFlags, readCommand, show, type WriteFlags, writeCommand } from './command.js';
import { connect } from './connect.js';

const POLL_MS = 500;
/** How long moves may keep failing before a command stops waiting for them. */
const STUCK_MS = 15_000;
const MAX_EMPTY_BATCHES = 3;
const NO_WAIT = 'return at once, while the replicas move in the background';

type NodeFlags = WriteFlags & { wait: boolean; cancel?: boolean; force?: boolean };

/**
 * Waits until a node has no replicas left. The coordinators do the moving, so it goes on if this command is
 * interrupted.
 */
async function untilEmpty(client: Client, first: NodeView): Promise<NodeView> {
  const { name } = first;
  let said = '';
  for (let node = first, movedAt = performance.now(); ; ) {
    if (node.state === 'active') throw new ComitiaError('conflict', `the drain of ${name} has been called off`);
    if (node.replicas === 0) return node;
    const progress = `${name}: ${counted(node.replicas, 'replica')} left${node.moveProblem ? `; ${node.moveProblem}` : ''}`;
    if (progress !== said) printNotice(progress);
    said = progress;
    if (node.moveProblem && performance.now() - movedAt > STUCK_MS) {
      throw new ComitiaError('unavailable', `${node.moveProblem}. The cluster keeps trying`);
    }
    await sleep(POLL_MS);
    // A removed node is listed only while it has replicas.
    const next = (await client.cluster()).nodes.find((each) => each.name === name) ?? { ...node, replicas: 0 };
    if (next.replicas < node.replicas || !next.moveProblem) movedAt = performance.now();
    node = next;
  }
}

async function drainNode(name: string, flags: NodeFlags): Promise<void> {
  const client = await connect(flags);
  const begun = await client.updateNode(name, { state: flags.cancel ? 'active' : 'draining' }, flags);
  show(flags, flags.wait && !flags.cancel ? await untilEmpty(client, begun) : begun, ({ state, replicas }) => {
    if (state === 'active') printLine(`${name} is active again, with ${counted(replicas, 'replica')}.`);
    else printLine(replicas === 0 ? `${name} is drained.` : `${name} is draining.`);
  });
}

async function removeNode(name: string, flags: NodeFlags): Promise<void> {
  const client = await connect(flags);
  const { force, idempotencyKey } = flags;
  const removed = await client.removeNode(name, { force, idempotencyKey }).catch(async (error: unknown) => {
    if (!hasReason(error, 'not_drained') || !flags.wait) throw error;
    await untilEmpty(client, await client.updateNode(name, { state: 'draining' }));
    return client.removeNode(name, { force });
  });
  show(flags, flags.wait && !force ? await untilEmpty(client, removed) : removed, ({ replicas }) =>
    printLine(`${name} is removed.${replicas > 0 ? ` ${counted(replicas, 'replica')} must still be rebuilt.` : ''}`),
  );
}

async function rebalance(flags: ReadFlags & { dryRun?: boolean; limit?: number }): Promise<void> {
  const client = await connect(flags);
  const most = flags.dryRun ? 0 : flags.limit;
  let total: RebalanceAnswer = { moved: 0, remaining: 0, failures: [] };
  for (let emptyBatches = 0; ; ) {
    const batch = await client.rebalance({ limit: most === undefined ? undefined : most - total.moved });
    total = { ...batch, moved: total.moved + batch.moved };
    if (total.remaining === 0 || total.moved === most) break;
    printNotice(`${total.moved} moved, about ${total.remaining} to go`);
    const failures = batch.failures.map(({ repo, why }) => `${repo} cannot be moved: ${why}`);
    emptyBatches = batch.moved === 0 ? emptyBatches + 1 : 0;
    if (emptyBatches === MAX_EMPTY_BATCHES) {
      throw new ComitiaError('unavailable', failures.join('\n') || 'the coordinator is stopping', { ...total });
    }
    if (emptyBatches > 0) await sleep(emptyBatches * POLL_MS);
  }
  show(flags, total, ({ moved, remaining }) => {
    const rest = remaining === 0 ? 'The cluster is balanced.' : `About ${remaining} should move.`;
    printLine(flags.dryRun ? rest : `Moved ${counted(moved, 'replica')}. ${rest}`);
  });
}

export function addClusterCommands(program: Command): void {
  const group = program.command('cluster').description('add, drain and remove nodes, and move replicas between them');

  writeCommand(group, 'add-node', 'add a running node, which new repositories then use')
    .argument('<node>', 'NAME=HOST:PORT', (text) => parseGiven(namedAddress, text, 'the node'))
    .action(async ({ name, address }: ReturnType<typeof namedAddress>, flags: WriteFlags) => {
      const client = await connect(flags);
      show(flags, await client.addNode({ name, address: formatAddress(address) }, flags), ({ state }) => {
        if (state === 'draining') printLine(`${name} is a member, and is draining.`);
        else printLine(`Added ${name}. To move existing replicas to it, run comitia cluster rebalance.`);
      });
    });

  writeCommand(group, 'drain-node', "move a node's replicas to other nodes, and give it no new ones")
    .argument('<name>')
    .option('--cancel', 'call the drain off')
    .option('--no-wait', NO_WAIT)
    .action(drainNode);

  writeCommand(group, 'remove-node', 'remove a node for good: drain it if it runs, or else rebuild its replicas')
    .argument('<name>')
    .option('--force', 'remove a dead node although some of its replicas cannot be rebuilt')
    .option('--no-wait', NO_WAIT)
    .action(removeNode);

  writeCommand(group, 'remove-coordinator', 'forget a missing coordinator that is gone for good')
    .argument('<address>', 'HOST:PORT, as comitia status shows it')
    .action(async (address: string, flags: WriteFlags) => {
      const removed = await (await connect(flags)).removeCoordinator(address, flags);
      show(flags, removed, () => printLine(`${address} is removed.`));
    });

  readCommand(group, 'rebalance', 'spread replicas evenly over zones and nodes')
    .option('--dry-run', 'only say how many would move')
    .addOption(checkedOption('--limit <moves>', 'stop after this many', integer(1)))
    .action(rebalance);
}
