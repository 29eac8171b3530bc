import { FULL_GRANT } from '../../../dist/access/grant.js';
import { RefCount } from '../../../dist/common/async.js';
import type { ErrorBody } from '../../../dist/common/errors.js';
import { ComitiaError } from '../../../dist/common/errors.js';
import type { Coordinator } from '../../../dist/coordinator/coordinator.js';
import type { Spool } from '../../../dist/coordinator/objects/spool.js';
import { StagedPack } from '../../../dist/coordinator/objects/staged-pack.js';
import { addReplica, removeReplica } from '../../../dist/coordinator/placement/placement.js';
import type { Caller } from '../../../dist/coordinator/write/idempotency.js';
import type { Write, WriteResult } from '../../../dist/coordinator/write/write.js';
import { removeNode, setNodeState } from '../../../dist/operations/membership.js';
import { findRepository } from '../../../dist/operations/names.js';
import { listRefs } from '../../../dist/operations/refs.js';
import { createPlanned, planRepository } from '../../../dist/operations/repositories.js';
import type { Subtransaction } from '../../../dist/protocol/subtransaction.js';
import { INLINE } from '../../../dist/rpc/contract.js';
import type { RepositoryRecord } from '../../../dist/store/store.js';
import type { CoordinatorMachine } from '../cluster/coordinator-machine.js';
import type { NodeMachine } from '../cluster/node-machine.js';
import type { Random } from '../runtime/random.js';
import type { World } from '../world.js';
import { type Answer, type Attempt, type Outcome, type Repo, type Request, refusalOf, ZERO } from './requests.js';

type Via = CoordinatorMachine | undefined;
type Submit = (
  record: RepositoryRecord,
  subtransactions: Subtransaction[],
  objects: Pick<Write, 'pack' | 'attachment'>,
) => Promise<WriteResult>;

interface WriteOptions {
  via?: Via;
  hasKey?: boolean;
  /** The write names no old values. */
  isBlind?: boolean;
  refs?: string[];
}

const REFS = ['refs/heads/a', 'refs/heads/b', 'refs/heads/c'];
const PATIENCE_MS = 4000;
const MAX_ATTEMPTS = 4;
const NOT_APPLIED = new Set(['no_quorum', 'unavailable', 'overloaded']);

/** Sends requests to the coordinators, and records in the ledger what they answer. */
export class Clients {
  /** Those whose creation was acknowledged. */
  readonly repos: Repo[] = [];
  #requests = 0;

  constructor(readonly world: World) {}

  /** A request of any kind, whose answer nobody waits for. */
  async any(): Promise<unknown> {
    const { random, plan } = this.world;
    const repo = random.pick(this.repos);
    if (random.chance(plan.creationShare)) return this.create();
    if (random.chance(plan.moveShare)) {
      return random.chance(0.6) ? this.move(repo) : random.chance(0.7) ? this.drain() : this.rebalance();
    }
    if (random.chance(0.3)) return this.read(repo);
    if (random.chance(0.25)) return this.push(repo);
    return this.write(repo, { hasKey: random.chance(0.5) });
  }

  async create(via?: Via): Promise<void> {
    const { ledger } = this.world;
    const name = `repo${++this.#requests}`;
    await this.#send(via, `create ${name}`, async (coordinator) => {
      const planned = planRepository(coordinator, { name });
      ledger.acknowledged((await createPlanned(coordinator, planned, callerFor(name))).transaction);
      this.repos.push({ name, id: planned.id });
    });
  }

  /** One step of moving a replica: adds one, or removes one if there are too many. */
  move(repo: Repo, via?: Via): Promise<void> {
    const { random, nodes } = this.world;
    return this.#send(via, `move ${repo.name}`, async (coordinator) => {
      const record = await findRepository(coordinator, repo.name);
      const free = nodes.filter(({ name }) => !record.replicas.includes(name));
      if (record.replicas.length > record.copies)
        await removeReplica(coordinator, record, random.pick(record.replicas));
      else if (free.length > 0) await addReplica(coordinator, record, random.pick(free).name);
    });
  }

  /** Begins to drain a node, or calls that off. */
  drain(node = this.world.random.pick(this.world.nodes)) {
    const state = this.world.store.stateOf(node.name) === 'draining' ? 'active' : 'draining';
    return this.#send(undefined, `make ${node.name} ${state}`, async (coordinator) => {
      await setNodeState(coordinator, node.name, state, callerFor('operator'));
      this.world.count(`node made ${state}`);
    });
  }

  /** Calls a drain off, if too few nodes are active. */
  async makeRoom() {
    const { nodes, store, plan } = this.world;
    const [active = [], draining = []] = ['active', 'draining'].map((state) =>
      nodes.filter(({ name }) => store.stateOf(name) === state),
    );
    if (active.length < plan.copies && draining.length > 0) await this.drain(draining[0]);
  }

  rebalance() {
    return this.#send(undefined, 'rebalance', async ({ mover }) => {
      if ((await mover.rebalance(10)).moved > 0) this.world.count('replica moved by rebalancing');
    });
  }

  /** For a node that is gone for good. */
  remove({ name }: NodeMachine): Promise<void> {
    return this.#send(undefined, `remove ${name}`, (coordinator) =>
      removeNode(coordinator, name, true, callerFor('operator')),
    );
  }

  /** `isLast` is for a read made once all is healed. */
  read(repo: Repo, { via, isLast }: { via?: Via; isLast?: boolean } = {}): Promise<Attempt> {
    return this.#attempt(this.#request(repo, { isLast, subtransactions: [] }), via, async (coordinator) => {
      const { generation, refs } = await listRefs(coordinator, repo.name, {});
      return { listing: { generation, refs: refs.map((listed) => ['ref' in listed ? listed.ref : '', listed.oid]) } };
    });
  }

  /** An atomic write. With a key it is sent again, through any coordinator, until its answer is final. */
  async write(repo: Repo, options: WriteOptions = {}): Promise<Attempt> {
    const { random, scheduler } = this.world;
    const { hasKey } = options;
    const request = this.plan(repo, options);
    for (;;) {
      const attempt = await this.attemptWrite(request, options, hasKey ? random.between(20, PATIENCE_MS) : PATIENCE_MS);
      const [verdict] = attempt.verdicts ?? [];
      const isFinal = verdict === 'applied' || refusalOf(verdict)?.code === 'conflict';
      if (isFinal || !hasKey || request.attempts.length === MAX_ATTEMPTS) return attempt;
      await scheduler.sleep(random.between(1, 500));
    }
  }

  /** An atomic write that is not sent yet. A blind one names no old values. */
  plan(repo: Repo, options: WriteOptions): Request {
    return this.#request(repo, { subtransactions: [this.#subtransaction(repo, options)] });
  }

  attemptWrite(request: Request, { via, hasKey }: WriteOptions, patienceMs?: number): Promise<Attempt> {
    const claim = hasKey ? { id: request.name, fingerprint: '' } : undefined;
    const run = async (coordinator: Coordinator, name: string): Promise<Answer> => {
      const caller = { ...callerFor(name), claim };
      const submit: Submit = (record, [subtransaction = { updates: [] }], objects) =>
        coordinator.admission.submitAtomic(record, subtransaction, { ...caller, ...objects, type: 'refs' });
      const once = async () => (await this.#withObjects(coordinator, request, submit)).outcome;
      const outcome = await coordinator.idempotency.once(caller, once, (same) => same);
      return { verdicts: ['applied'], round: this.world.ledger.roundOf(request, outcome) };
    };
    return this.#attempt(request, via, run, patienceMs);
  }

  /** A write of several subtransactions, each with a verdict of its own. */
  push(repo: Repo): Promise<Attempt> {
    const request = this.#request(repo, { subtransactions: [0, 1, 2].map(() => this.#subtransaction(repo)) });
    return this.#attempt(request, undefined, async (coordinator, name) => {
      const submit: Submit = (record, subtransactions, objects) =>
        coordinator.admission.submit(record, subtransactions, { type: 'push', ...callerFor(name), ...objects });
      const { verdicts, outcome } = await this.#withObjects(coordinator, request, submit);
      return { verdicts: verdicts.map(({ refusal }) => refusal ?? 'applied'), round: outcome.transaction };
    });
  }

  #request(repo: Repo, fields: Pick<Request, 'subtransactions' | 'isLast'>): Request {
    return { name: `r${++this.#requests}`, repo, began: ++this.world.ledger.ticks, attempts: [], ...fields };
  }

  #subtransaction(repo: Repo, { isBlind, refs = someOf(REFS, this.world.random) }: WriteOptions = {}): Subtransaction {
    const { random, ledger, store } = this.world;
    const newest = ledger.rounds.get(store.tables.byId(repo.id)?.round ?? '');
    const seen = random.chance(0.8) ? newest : newest?.parent;
    const updates = refs.map((ref, index) => ({
      ref,
      old: isBlind || random.chance(0.5) ? undefined : (seen?.refs.get(ref) ?? ZERO),
      new: index > 0 && random.chance(0.2) ? ZERO : random.hex(12).padEnd(40, 'f'),
    }));
    return { updates };
  }

  /** The new objects travel with the round, or are staged before it. */
  async #withObjects(
    coordinator: Coordinator,
    { repo, subtransactions }: Request,
    submit: Submit,
  ): Promise<WriteResult> {
    const record = await findRepository(coordinator, repo.name);
    const tips = subtransactions.flatMap(({ updates }) => updates.map((update) => update.new));
    const from = (quarantine: string) => subtransactions.map((subtransaction) => ({ ...subtransaction, quarantine }));
    if (!this.world.random.chance(this.world.plan.stagedShare)) {
      return submit(record, from(INLINE), { pack: tips.join(' ') });
    }
    const spool = { refCount: new RefCount(() => {}), filled: Promise.resolve(), read: () => [] } as unknown as Spool;
    const attachment = new StagedPack(coordinator, record, spool, { tips, shallow: [] }, () => {});
    try {
      await attachment.stage();
      return await submit(record, from(attachment.id), { attachment });
    } finally {
      attachment.release();
    }
  }

  /** An answer that comes after the client's patience has ended is still recorded, and checked. */
  async #attempt(
    request: Request,
    via: Via,
    run: (coordinator: Coordinator, name: string) => Promise<Answer>,
    patienceMs?: number,
  ): Promise<Attempt> {
    const { world } = this;
    const { ledger } = world;
    const attempt: Attempt = { name: `${request.name}.${request.attempts.length + 1}`, request };
    request.attempts.push(attempt);
    ledger.attempts.set(attempt.name, attempt);
    const judged = (refusal: ErrorBody): Outcome => {
      if (refusal.code === 'outcome_unknown') return 'unknown';
      const isLostName = refusal.reason === 'repository' && ledger.rewinds.length > 0;
      if (refusal.reason === 'stale' || NOT_APPLIED.has(refusal.code) || isLostName) return refusal;
      world.violate('honest', `${attempt.name} was told ${refusal.code}: ${refusal.message}`);
      return refusal;
    };
    const failed = (error: Error): Answer => {
      world.checkError(error);
      const verdict = judged(ComitiaError.from(error).toBody());
      return {
        verdicts: request.subtransactions.length > 0 ? request.subtransactions.map(() => verdict) : undefined,
        error: error.message,
      };
    };
    const what = `${attempt.name} ${request.repo.name} ${world.transcript && JSON.stringify(request.subtransactions.length > 0 ? request.subtransactions : undefined)}`;
    const serve = async (coordinator: Coordinator) => {
      const answer = await run(coordinator, attempt.name).catch(failed);
      Object.assign(attempt, answer, { ended: ++ledger.ticks });
      if (world.transcript) world.note(`answers ${attempt.name} ${JSON.stringify(answer)}`);
      for (const verdict of answer.verdicts ?? [])
        world.count(`write: ${typeof verdict === 'string' ? verdict : refusalOf(judged(verdict))?.code}`);
      if (!answer.verdicts?.includes('applied') || !answer.round) return;
      ledger.acknowledged(answer.round);
      const isRepeated = ledger.rounds.get(answer.round)?.steps.every((step) => step.attempt !== attempt);
      if (isRepeated) world.count('answer repeated for a key');
    };
    await this.#send(via, what, serve, patienceMs);
    return attempt;
  }

  /** Runs `task` in a coordinator's process. Resolves when it has ended, or after `patienceMs`. */
  #send(
    via: Via,
    what: string,
    task: (coordinator: Coordinator) => Promise<unknown>,
    patienceMs = PATIENCE_MS,
  ): Promise<void> {
    const { world } = this;
    const { scheduler, random, coordinators } = world;
    const { accept, process, coordinator } = via ?? random.pickIfAny(coordinators.filter((one) => one.accept)) ?? {};
    if (!accept || !process || !coordinator) return Promise.resolve();
    return new Promise((resolve) => {
      world.later(patienceMs, resolve);
      scheduler.after(0, process, async () => {
        world.note(`takes ${what}`);
        await task(coordinator).catch((error) => {
          if (!(error instanceof ComitiaError)) world.checkError(error);
          world.note(`fails ${what}: ${error.message}`);
        });
        world.later(0, resolve);
      });
    });
  }
}

function someOf<T>(items: T[], random: Random): T[] {
  return random.shuffled(items).slice(random.below(items.length));
}

function callerFor(name: string): Caller {
  return { actor: { tokenId: 'client', name }, grant: FULL_GRANT };
}
