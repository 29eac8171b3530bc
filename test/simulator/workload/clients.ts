import type { RefList } from '../../../dist/api/types.js';
import { ComitiaError, type ErrorBody, hasReason } from '../../../dist/common/errors.js';
import { addFragment } from '../../../dist/common/json-parts.js';
import type { Coordinator } from '../../../dist/coordinator/coordinator.js';
import { Spool } from '../../../dist/coordinator/objects/spool.js';
import { StagedPack } from '../../../dist/coordinator/objects/staged-pack.js';
import type { Write, WriteResult } from '../../../dist/coordinator/write/write.js';
import { findRepository } from '../../../dist/operations/names.js';
import { listRefs } from '../../../dist/operations/refs.js';
import { createPlanned, planRepository } from '../../../dist/operations/repositories.js';
import type { Subtransaction } from '../../../dist/protocol/subtransaction.js';
import { INLINE } from '../../../dist/rpc/contract.js';
import type { RepositoryRecord } from '../../../dist/store/store.js';
import { encodePack } from '../disk/object-graph.js';
import type { Random } from '../runtime/random.js';
import type { World } from '../world.js';
import { callerFor, dispatch, PATIENCE_MS, type Via } from './dispatch.js';
import {
  type Answer,
  type Attempt,
  type Outcome,
  type Repo,
  type Request,
  refusalOf,
  tipsOf,
  ZERO,
} from './requests.js';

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
const MAX_ATTEMPTS = 4;
const NOT_APPLIED = new Set(['no_quorum', 'unavailable', 'overloaded']);
/** The history must explain each refusal with one of these reasons. */
const EXPLAINED = new Set<string | undefined>(['stale', 'repository', 'bad_pack', 'missing_object']);

/** Sends requests to the coordinators, and records in the ledger what they answer. */
export class Clients {
  /** The repositories whose creation was acknowledged. */
  readonly repos: Repo[] = [];
  #requests = 0;

  constructor(readonly world: World) {}

  async create(via?: Via): Promise<void> {
    const { ledger } = this.world;
    const name = `repo${++this.#requests}`;
    await dispatch(this.world, via, `create ${name}`, async (coordinator) => {
      const planned = planRepository(coordinator, { name });
      ledger.acknowledged((await createPlanned(coordinator, planned, callerFor(name))).transaction);
      this.repos.push({ name, id: planned.id });
    });
  }

  /** Stages a pack, creates a repository for it and then writes its refs, as a push to a free name does. */
  firstPush(): Promise<void> {
    const { world } = this;
    const name = `repo${++this.#requests}`;
    return dispatch(world, undefined, `first push to ${name}`, async (coordinator) => {
      const planned = planRepository(coordinator, { name });
      const repo = { name, id: planned.id };
      const request = this.plan(repo, {});
      await this.#staged(coordinator, planned, request, async (record, subtransactions, objects) => {
        world.ledger.acknowledged((await createPlanned(coordinator, planned, callerFor(name))).transaction);
        this.repos.push(repo);
        // Housekeeping can only harm the push while that is under way.
        world.later(world.random.between(0.1, 20), () => void world.operator.dropUnreachable(repo));
        const attempt = this.#begin(request);
        const result = coordinator.admission.submit(record, subtransactions, {
          type: 'push',
          ...callerFor(attempt.name),
          ...objects,
        });
        await this.#record(attempt, result.then(answerTo));
        if (attempt.verdicts?.[0] === 'applied') world.count('first push applied');
        return result;
      });
    });
  }

  /** `isLast` is for a read made once all is healed. */
  read(repo: Repo, { via, isLast }: { via?: Via; isLast?: boolean } = {}): Promise<Attempt> {
    return this.#attempt(this.#request(repo, { isLast, subtransactions: [] }), via, async (coordinator) => {
      const list: Partial<RefList> = {};
      for await (const fragment of listRefs(coordinator, this.#addressOf(repo), {})) addFragment(list, fragment);
      const { generation, refs } = list as RefList;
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
      return answerTo(await this.#withObjects(coordinator, request, submit));
    });
  }

  #request(repo: Repo, fields: Pick<Request, 'subtransactions' | 'isLast'>): Request {
    return { name: `r${++this.#requests}`, repo, began: ++this.world.ledger.ticks, attempts: [], ...fields };
  }

  #subtransaction(repo: Repo, { isBlind, refs = someOf(REFS, this.world.random) }: WriteOptions = {}): Subtransaction {
    const { random, ledger } = this.world;
    const newest = ledger.newest(repo.id);
    const seen = random.chance(0.8) ? newest : newest?.parent;
    const updates = refs.map((ref, index) => ({
      ref,
      old: isBlind || random.chance(0.5) ? undefined : (seen?.refs.get(ref) ?? ZERO),
      new: index > 0 && random.chance(0.2) ? ZERO : random.hex(12).padEnd(40, 'f'),
    }));
    // Some new commits build on the value that the client has seen. The others are force-pushes.
    for (const { ref, new: oid } of updates) {
      const parent = seen?.refs.get(ref);
      if (parent && oid !== ZERO && !isBlind && random.chance(0.5)) this.world.objects.parents.set(oid, parent);
    }
    return { updates };
  }

  /** A name is the usual way to address a repository, but it is no use in a seed that renames. */
  #addressOf({ id, name }: Repo): string {
    return this.world.plan.mix.rename ? `id:${id}` : name;
  }

  /** As in a push, the pack travels with the round or is staged first. It is also staged if the nodes ask for that. */
  async #withObjects(coordinator: Coordinator, request: Request, submit: Submit): Promise<WriteResult> {
    const { world } = this;
    const record = await findRepository(coordinator, this.#addressOf(request.repo));
    if (!world.random.chance(world.plan.stagedShare)) {
      const pack = encodePack(tipsOf(request));
      const result = await submit(record, inQuarantine(request, INLINE), { pack }).catch((error: unknown) => {
        if (!hasReason(error, 'stage_alone')) throw error;
      });
      if (result && !result.verdicts.some(({ refusal }) => refusal?.reason === 'stage_alone')) return result;
      world.count('small pack staged by itself');
    }
    return this.#staged(coordinator, record, request, submit);
  }

  async #staged(
    coordinator: Coordinator,
    record: RepositoryRecord,
    request: Request,
    submit: Submit,
  ): Promise<WriteResult> {
    const tips = tipsOf(request);
    const upload = async function* (): AsyncGenerator<Buffer> {
      yield encodePack(tips);
    };
    const spool = new Spool(upload(), Infinity);
    const attachment = new StagedPack(coordinator, record, spool, { tips, shallow: [] }, () => {});
    try {
      await attachment.stage();
      // A large upload may take so long that objects are dropped before its round.
      if (this.world.isStormy) await this.world.scheduler.sleep(this.world.random.next() * this.world.plan.transferMs);
      return await submit(record, inQuarantine(request, attachment.id), { attachment });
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
    const attempt = this.#begin(request);
    const what = `${attempt.name} ${request.repo.name} ${world.transcript && JSON.stringify(request.subtransactions)}`;
    await dispatch(
      world,
      via,
      what,
      (coordinator) => this.#record(attempt, run(coordinator, attempt.name)),
      patienceMs,
    );
    return attempt;
  }

  #begin(request: Request): Attempt {
    const attempt: Attempt = { name: `${request.name}.${request.attempts.length + 1}`, request };
    request.attempts.push(attempt);
    this.world.ledger.attempts.set(attempt.name, attempt);
    return attempt;
  }

  async #record(attempt: Attempt, answering: Promise<Answer>): Promise<void> {
    const { world } = this;
    const { ledger } = world;
    const answer = await answering.catch((error: unknown): Answer => {
      world.checkError(error);
      const failure = ComitiaError.from(error).toBody();
      this.#checkRefusal(attempt, failure);
      const verdict: Outcome = failure.code === 'outcome_unknown' ? 'unknown' : failure;
      return { verdicts: attempt.request.subtransactions.map(() => verdict), error: failure };
    });
    Object.assign(attempt, answer, { ended: ++ledger.ticks });
    if (world.transcript) world.note(`answers ${attempt.name} ${JSON.stringify(answer)}`);
    for (const verdict of answer.verdicts ?? []) {
      if (typeof verdict !== 'string') this.#checkRefusal(attempt, verdict);
      world.count(`write: ${typeof verdict === 'string' ? verdict : verdict.code}`);
    }
    if (!answer.verdicts?.includes('applied') || !answer.round) return;
    ledger.acknowledged(answer.round);
    const isRepeated = ledger.rounds.get(answer.round)?.steps.every((step) => step.attempt !== attempt);
    if (isRepeated) world.count('answer repeated for a key');
  }

  #checkRefusal({ name }: Attempt, { code, reason, message }: ErrorBody): void {
    if (code === 'outcome_unknown' || NOT_APPLIED.has(code) || EXPLAINED.has(reason)) return;
    this.world.violate('honest', `${name} was told ${code}: ${message}`);
  }
}

function answerTo({ verdicts, outcome }: WriteResult): Answer {
  return { verdicts: verdicts.map(({ refusal }) => refusal ?? 'applied'), round: outcome.transaction };
}

function inQuarantine({ subtransactions }: Request, quarantine: string): Subtransaction[] {
  return subtransactions.map((subtransaction) => ({ ...subtransaction, quarantine }));
}

function someOf<T>(items: T[], random: Random): T[] {
  return random.shuffled(items).slice(random.below(items.length));
}
