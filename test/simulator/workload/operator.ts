import { ComitiaError } from '../../../dist/common/errors.js';
import type { Coordinator } from '../../../dist/coordinator/coordinator.js';
import { addReplica, removeReplica } from '../../../dist/coordinator/placement/placement.js';
import type { Caller } from '../../../dist/coordinator/write/idempotency.js';
import { purgeRepository, restoreRepository } from '../../../dist/operations/deleted.js';
import { addNode, removeNode, setNodeState } from '../../../dist/operations/membership.js';
import { findRepository } from '../../../dist/operations/names.js';
import { optimizeRepository } from '../../../dist/operations/optimize.js';
import { adoptCopy, verifyReplicas } from '../../../dist/operations/recovery.js';
import { createRepository, deleteRepository, updateRepository } from '../../../dist/operations/repositories.js';
import type { NodeMachine } from '../cluster/node-machine.js';
import type { World } from '../world.js';
import { callerFor, dispatch, type Via } from './dispatch.js';
import type { Command, Repo } from './requests.js';

/** So few that repositories compete for them. */
const NAMES = ['x', 'y', 'z'];

/** Runs the commands that manage repositories and nodes, through the product's own operations. */
export class Operator {
  readonly #caller = callerFor('operator');

  constructor(readonly world: World) {}

  /** One step of moving a replica: adds a replica, or removes one if there are too many. */
  move(repo: Repo, via?: Via): Promise<void> {
    const { world } = this;
    return dispatch(world, via, `move ${repo.name}`, async (coordinator) => {
      const record = await findRepository(coordinator, `id:${repo.id}`);
      const free = world.members.filter(({ name }) => !record.replicas.includes(name));
      if (record.replicas.length > record.copies)
        await removeReplica(coordinator, record, world.random.pick(record.replicas));
      else if (free.length > 0) await addReplica(coordinator, record, world.random.pick(free).name);
    });
  }

  /** Begins to drain a node, or calls its drain off. */
  drain(node = this.world.random.pick(this.world.members)): Promise<void> {
    const state = this.world.store.stateOf(node.name) === 'draining' ? 'active' : 'draining';
    return this.#run(`make ${node.name} ${state}`, `node made ${state}`, (coordinator) =>
      setNodeState(coordinator, node.name, state, this.#caller),
    );
  }

  /** Calls a drain off, if too few nodes are active. */
  async makeRoom(): Promise<void> {
    const { nodes, store, plan } = this.world;
    const active = nodes.filter(({ name }) => store.stateOf(name) === 'active');
    const draining = nodes.find(({ name }) => store.stateOf(name) === 'draining');
    if (active.length < plan.copies && draining) await this.drain(draining);
  }

  rebalance(): Promise<void> {
    return dispatch(this.world, undefined, 'rebalance', async ({ mover }) => {
      if ((await mover.rebalance(10)).moved > 0) this.world.count('replica moved by rebalancing');
    });
  }

  /** Adds the spare node, if there still is one. */
  async addNode(): Promise<void> {
    const spare = this.world.nodes.find((node) => !this.world.members.includes(node));
    if (spare)
      await this.#run(`add ${spare.name}`, 'node added', (coordinator) =>
        addNode(coordinator, spare.peer, this.#caller),
      );
  }

  /** For a node that is gone for good. */
  removeNode({ name }: NodeMachine): Promise<void> {
    return this.#run(`remove ${name}`, 'node removed', (coordinator) =>
      removeNode(coordinator, name, true, this.#caller),
    );
  }

  optimize({ id, name }: Repo): Promise<void> {
    return this.#run(`optimize ${name}`, 'optimize: done', (coordinator) =>
      optimizeRepository(coordinator, `id:${id}`, false, this.#caller),
    );
  }

  dropUnreachable({ id, name }: Repo, via?: Via): Promise<void> {
    const { ledger, objectChecks } = this.world;
    return this.#run(
      `drop the unreachable objects of ${name}`,
      'drop: done',
      async (coordinator) => {
        const drop = { repo: id, since: ledger.newest(id), began: ++ledger.ticks };
        await optimizeRepository(coordinator, `id:${id}`, true, this.#caller);
        objectChecks.dropped(drop);
      },
      via,
    );
  }

  verify({ id, name }: Repo): Promise<void> {
    return this.#run(`verify ${name}`, 'verify: done', (coordinator) =>
      verifyReplicas(coordinator, `id:${id}`, this.#caller),
    );
  }

  /** By default the operator is careless, and chooses any replica of a repository that may well be healthy. */
  acceptDataLoss(
    id: string,
    node = this.world.random.pick(this.world.store.tables.byId(id)?.replicas ?? []),
  ): Promise<void> {
    return this.#command('accept-data-loss', id, node, (coordinator, caller) =>
      this.adoptCopy(coordinator, id, node, caller),
    );
  }

  async adoptCopy(coordinator: Coordinator, id: string, node: string, caller: Caller): Promise<{ id: string }> {
    return adoptCopy(coordinator, { asked: `id:${id}`, record: await coordinator.store.byId(id) }, node, caller);
  }

  /** Accepts the loss of each repository whose last current copy a fault has taken, and chooses its best copy. */
  async rescue(): Promise<void> {
    const { store, recoveries, nodes } = this.world;
    for (const { id, round, replicas } of store.tables.scan('', Infinity)) {
      if (!recoveries.mayHaveLostData(id)) continue;
      const all = nodes
        .filter(({ isGone }) => !isGone)
        .map(({ name, disk }) => ({ name, exists: disk.folders.has(id), ...disk.survivors(id) }));
      const copies = all.filter(({ name }) => replicas.includes(name));
      if (copies.some(({ committed, pending }) => committed?.round === round || pending?.round === round)) continue;
      const rank = (copy: (typeof copies)[number]): number => copy.committed?.generation ?? (copy.exists ? 0 : -1);
      // A copy that a move has left behind is the last resort.
      const choices = copies.some(({ exists }) => exists) ? copies : [...copies, ...all.filter(({ exists }) => exists)];
      const [best] = choices.sort((a, b) => rank(b) - rank(a));
      if (!best) continue;
      await this.acceptDataLoss(id, best.name);
      this.#moveAwayIfUnreadable(id, best.name);
    }
  }

  /** The command never gives up a copy that Git cannot read. It leaves that to the operator. */
  #moveAwayIfUnreadable(id: string, name: string): void {
    const { ledger, nodes } = this.world;
    const isRefused = ({ repo, argument, error }: Command): boolean =>
      repo === id && argument === name && error?.message.includes('move it out of the') === true;
    const node = nodes.find((machine) => machine.name === name);
    if (!node || ![...ledger.commands.values()].slice(-1).some(isRefused)) return;
    this.world.note(`${name} has its unreadable copy of ${id} moved away`);
    node.kill();
    node.disk.folders.delete(id);
    node.start();
  }

  /** Creates a repository under a name that others want too. */
  create(): Promise<void> {
    const name = this.world.random.pick(NAMES);
    return this.#command('create', undefined, name, async (coordinator, caller) => {
      const { id } = await createRepository(coordinator, { name }, caller);
      this.world.clients.repos.push({ id, name });
      return { id };
    });
  }

  rename({ id }: Repo, name = this.world.random.pick(NAMES), via?: Via): Promise<void> {
    return this.#command(
      'rename',
      id,
      name,
      (coordinator, caller) => updateRepository(coordinator, `id:${id}`, { name }, caller),
      via,
    );
  }

  delete({ id }: Repo, via?: Via): Promise<void> {
    return this.#command(
      'delete',
      id,
      '',
      (coordinator, caller) => deleteRepository(coordinator, `id:${id}`, caller),
      via,
    );
  }

  restore({ id }: Repo, name = this.world.random.pick(NAMES), via?: Via): Promise<void> {
    return this.#command(
      'restore',
      id,
      name,
      (coordinator, caller) => restoreRepository(coordinator, `id:${id}`, name, caller),
      via,
    );
  }

  purge({ id }: Repo, via?: Via): Promise<void> {
    return this.#command(
      'purge',
      id,
      '',
      (coordinator, caller) => purgeRepository(coordinator, `id:${id}`, caller),
      via,
    );
  }

  lookUp(): Promise<void> {
    const name = this.world.random.pick(NAMES);
    return this.#command('look up', undefined, name, (coordinator) => findRepository(coordinator, name));
  }

  /** Counts `branch` if the task succeeds. */
  #run(what: string, branch: string, task: (coordinator: Coordinator) => Promise<unknown>, via?: Via): Promise<void> {
    return dispatch(this.world, via, what, (coordinator) => task(coordinator).then(() => this.world.count(branch)));
  }

  /** Records the command and its answer in the ledger. */
  #command(
    kind: Command['kind'],
    repo: string | undefined,
    argument: string,
    run: (coordinator: Coordinator, caller: Caller) => Promise<{ id: string }>,
    via?: Via,
  ): Promise<void> {
    const { world } = this;
    const { ledger } = world;
    const command: Command = { name: `op${ledger.commands.size + 1}`, kind, repo, argument, began: ++ledger.ticks };
    ledger.commands.set(command.name, command);
    return dispatch(world, via, `${command.name} ${kind} ${repo ?? ''} ${argument}`, async (coordinator) => {
      try {
        command.repo = (await run(coordinator, callerFor(command.name))).id;
      } catch (error) {
        world.checkError(error);
        command.error = ComitiaError.from(error).toBody();
      }
      command.ended = ++ledger.ticks;
      world.note(`answers ${command.name} ${command.error?.message ?? command.repo}`);
      world.count(`${kind}: ${command.error?.code ?? 'done'}`);
    });
  }
}
