import { type FormerName, MAX_FORMER_NAMES, newestNames } from '../../../dist/protocol/former-names.js';
import type { NodeRecord } from '../../../dist/store/members.js';
import type {
  Decision,
  DecisionResult,
  IdempotencyRecord,
  RepositoryQuery,
  RepositoryRecord,
  Store,
  StoredLogEntry,
} from '../../../dist/store/store.js';

/** The same methods, answering at once. */
type Immediate<T> = {
  [Method in keyof T]: T[Method] extends (...args: infer Args) => Promise<infer Result>
    ? (...args: Args) => Result
    : never;
};

type Queries =
  | 'ping'
  | 'byId'
  | 'byIds'
  | 'byName'
  | 'list'
  | 'scan'
  | 'reserve'
  | 'raiseEpoch'
  | 'decide'
  | 'confirmHead'
  | 'roundAt'
  | 'log'
  | 'answer'
  | 'remember';

interface LogRow {
  round: string;
  checksum: string;
  entry: StoredLogEntry;
}

export interface Tables {
  repositories: Map<string, RepositoryRecord>;
  logs: Map<string, LogRow[]>;
  answers: Map<string, { time: number; answer: IdempotencyRecord }>;
  nodes: Map<string, NodeRecord>;
  coordinators: Set<string>;
  formerNames: Map<string, { repo: string; time: number }>;
}

const isCreated = (record: RepositoryRecord): boolean => record.generation > 0 && !record.purged;
const isLive = (record: RepositoryRecord): boolean => record.generation > 0 && record.deletedAt === null;
const compare = (a: string, b: string): number => Number(a > b) - Number(a < b);

/**
 * The store's tables in memory, since SQL is too slow for the simulator. A test compares it with the real one.
 * No row is changed in place, so a backup is a copy of the maps.
 */
export class MemoryStore implements Immediate<Pick<Store, Queries>> {
  #tables: Tables = {
    repositories: new Map(),
    logs: new Map(),
    answers: new Map(),
    nodes: new Map(),
    coordinators: new Set(),
    formerNames: new Map(),
  };

  readonly members: Immediate<Store['members']> = {
    nodes: () => [...this.#tables.nodes.values()].sort((a, b) => compare(a.name, b.name)),
    register: ({ name, address }) => {
      this.#tables.nodes.set(name, { name, state: this.#tables.nodes.get(name)?.state ?? 'active', address });
    },
    setState: (name, state) => {
      const node = this.#tables.nodes.get(name);
      if (node && node.state !== 'removed') this.#tables.nodes.set(name, { ...node, state });
    },
    recall: ({ name, address }) => {
      if (this.#tables.nodes.get(name)?.state === 'removed')
        this.#tables.nodes.set(name, { name, state: 'draining', address });
    },
    coordinators: () => [...this.#tables.coordinators].sort().map((address) => ({ address, seen: Date.now() })),
    heartbeat: (address) => [...this.#tables.coordinators.add(address)].sort(),
    leave: (address) => void this.#tables.coordinators.delete(address),
  };

  readonly formerNames: Immediate<Store['formerNames']> = {
    lastHolder: (name) => this.#tables.formerNames.get(name),
    of: (ids) => {
      const unused = (id: string) => newestNames(this.#namesOf(id).filter(({ name }) => !this.byName(name)));
      return new Map(ids.map((id) => [id, unused(id)] as const).filter(([, names]) => names.length > 0));
    },
    trim: (id) => {
      const newestFirst = this.#namesOf(id).sort((a, b) => b.time - a.time);
      for (const { name } of newestFirst.slice(MAX_FORMER_NAMES)) this.#tables.formerNames.delete(name);
    },
  };

  readonly maintenance: Immediate<Store['maintenance']> = {
    statePage: (after, limit, nodes) => {
      const page = this.scan(after, limit);
      const lineOf = ({ id, generation, checksum, round }: RepositoryRecord) =>
        `${id} ${generation} ${checksum} ${round};`;
      const lines = nodes.map((node) => page.filter(({ replicas }) => replicas.includes(node)).map(lineOf));
      return { through: page[limit - 1]?.id, lines: lines.map((some) => some.join('')) };
    },
    placements: () => {
      const all = this.scan('', Infinity).map(({ replicas, copies }) => ({ replicas, copies }));
      return [...new Map(all.map((placement) => [JSON.stringify(placement), placement])).values()];
    },
    prune: (before) => {
      const { answers, logs } = this.#tables;
      for (const [id, { time }] of answers) if (time < before.answers) answers.delete(id);
      for (const [id, log] of logs) {
        const logFloor = log.findLast(({ entry }) => entry.time < before.log)?.entry.generation;
        if (logFloor === undefined) continue;
        if (logFloor > (this.byId(id)?.logFloor ?? 0)) this.#update(id, { logFloor });
        logs.set(
          id,
          log.filter(({ entry }) => entry.generation > logFloor),
        );
      }
    },
    expired: (before) =>
      this.#records().filter(
        ({ purged, deletedAt, generation, createdAt }) =>
          !purged && ((deletedAt ?? Infinity) < before.deleted || (generation === 0 && createdAt < before.reserved)),
      ),
    purge: ({ id, generation, deletedAt }) => {
      const record = this.byId(id);
      if (record?.generation !== generation) return undefined;
      if (record.purged) return record;
      this.#tables.logs.delete(id);
      for (const { name } of this.#namesOf(id)) this.#tables.formerNames.delete(name);
      return this.#update(id, {
        purged: true,
        name: '',
        head: '',
        protections: [],
        writer: null,
        logFloor: generation,
        deletedAt: deletedAt ?? Date.now(),
        epoch: record.epoch + 1,
      });
    },
    claimVerification: (before) => {
      const [due] = this.#records()
        .filter(({ purged, verifiedAt }) => !purged && verifiedAt < before)
        .sort((a, b) => a.verifiedAt - b.verifiedAt);
      if (due) this.#update(due.id, { verifiedAt: Date.now() });
      return due;
    },
    noteVerification: (id, verifiedAt, fault) => void this.#update(id, { verifiedAt, fault }),
  };

  backUp(): Tables {
    return copyOf(this.#tables);
  }

  restore(backup: Tables): void {
    this.#tables = copyOf(backup);
  }

  ping(): void {}

  byId(id: string): RepositoryRecord | undefined {
    return this.#tables.repositories.get(id);
  }

  byIds(ids: string[]): RepositoryRecord[] {
    return ids.flatMap((id) => this.byId(id) ?? []);
  }

  byName(name: string): RepositoryRecord | undefined {
    return this.#records().find((record) => isLive(record) && record.name === name);
  }

  list({ prefix, deleted, after = { name: '', id: '' }, limit }: RepositoryQuery): RepositoryRecord[] {
    const order = (a: RepositoryRecord, b: { name: string; id: string }) =>
      compare(a.name, b.name) || compare(a.id, b.id);
    const isWanted = (record: RepositoryRecord) =>
      isCreated(record) && isLive(record) !== deleted && record.name.startsWith(prefix);
    const found = this.#records().filter((record) => isWanted(record) && order(record, after) > 0);
    return found.sort(order).slice(0, limit);
  }

  scan(afterId: string, limit: number): RepositoryRecord[] {
    const found = this.#records().filter((record) => isCreated(record) && record.id > afterId);
    return found.sort((a, b) => compare(a.id, b.id)).slice(0, limit);
  }

  reserve(record: RepositoryRecord): void {
    if (!this.byId(record.id)) this.#tables.repositories.set(record.id, record);
  }

  raiseEpoch(id: string, from: number, epoch: number, writer: string | null): RepositoryRecord | undefined {
    return this.byId(id)?.epoch === from ? this.#update(id, { epoch, writer }) : undefined;
  }

  decide({ previous, next, entries, answers, addedBytes, formerNames = [] }: Decision): DecisionResult {
    const { id, objectFormat, logFloor, createdAt, verifiedAt, fault, purged, ...changed } = next;
    const record = this.byId(id);
    if (record?.epoch !== previous.epoch || record.generation !== previous.generation) return { kind: 'fenced' };
    if (record.purged) return { kind: 'fenced' };
    const duplicate = answers.find((answer) => this.answer(answer.id));
    if (duplicate) return { kind: 'duplicate', id: duplicate.id };
    if (isLive(next) && (this.byName(next.name)?.id ?? id) !== id) return { kind: 'name_taken' };
    if (new Set(answers.map((answer) => answer.id)).size < answers.length) throw new Error('UNIQUE constraint failed');
    const { generation, round, checksum } = next;
    const time = Date.now();
    changed.gitBytes = record.gitBytes + (addedBytes ?? 0);
    changed.isMeasured = record.isMeasured && addedBytes !== undefined;
    this.#update(id, logFloor > previous.logFloor ? { ...changed, logFloor } : changed);
    const rows = entries.map((entry, index) => ({
      round,
      checksum,
      entry: { generation, index, time, round, bytes: Buffer.byteLength(JSON.stringify(entry)), ...entry },
    }));
    this.#tables.logs.set(id, [...this.#log(id), ...rows]);
    for (const answer of answers) this.#tables.answers.set(answer.id, { time, answer });
    const holders = this.#tables.formerNames;
    for (const former of formerNames) {
      if (former.time > (holders.get(former.name)?.time ?? -1))
        holders.set(former.name, { repo: id, time: former.time });
    }
    this.formerNames.trim(id);
    return { kind: 'decided' };
  }

  confirmHead({ id, epoch, generation }: RepositoryRecord): boolean {
    const holds = this.byId(id)?.epoch === epoch && this.byId(id)?.generation === generation;
    if (holds) this.#update(id, { provisionalHead: false });
    return holds;
  }

  roundAt(id: string, generation: number): { round: string; checksum: string } | undefined {
    const row = this.#log(id).find(({ entry }) => entry.generation === generation);
    return row && { round: row.round, checksum: row.checksum };
  }

  log(id: string, after: number, limit: number): StoredLogEntry[] {
    const later = this.#log(id).flatMap(({ entry }) => (entry.generation > after ? entry : []));
    return later.filter(({ generation }) => generation <= (later[limit - 1]?.generation ?? Infinity));
  }

  answer(id: string): IdempotencyRecord | undefined {
    return this.#tables.answers.get(id)?.answer;
  }

  remember(answer: IdempotencyRecord): IdempotencyRecord {
    const { time = Date.now(), answer: had } = this.#tables.answers.get(answer.id) ?? {};
    if (had && (had.reply || JSON.stringify(had.outcome) !== JSON.stringify(answer.outcome))) return had;
    this.#tables.answers.set(answer.id, { time, answer: had ? { ...had, reply: answer.reply } : answer });
    return answer;
  }

  #records(): RepositoryRecord[] {
    return [...this.#tables.repositories.values()];
  }

  #namesOf(id: string): FormerName[] {
    return [...this.#tables.formerNames].flatMap(([name, { repo, time }]) => (repo === id ? { name, time } : []));
  }

  #log(id: string): LogRow[] {
    return this.#tables.logs.get(id) ?? [];
  }

  #update(id: string, changes: Partial<RepositoryRecord>): RepositoryRecord | undefined {
    const record = this.byId(id);
    if (record) this.#tables.repositories.set(id, { ...record, ...changes });
    return this.byId(id);
  }
}

function copyOf(tables: Tables): Tables {
  return {
    repositories: new Map(tables.repositories),
    logs: new Map(tables.logs),
    answers: new Map(tables.answers),
    nodes: new Map(tables.nodes),
    coordinators: new Set(tables.coordinators),
    formerNames: new Map(tables.formerNames),
  };
}
