import { MAX_FORMER_NAMES, newestNames } from '../../dist/protocol/former-names.js';

const isCreated = (record) => record.generation > 0 && !record.purged;
const isLive = (record) => record.generation > 0 && record.deletedAt === null;
const compare = (a, b) => Number(a > b) - Number(a < b);

/**
 * The store's tables in memory, since SQL is too slow for the simulator. A test compares it with the real one.
 * No row is changed in place, so a backup is a copy of the maps.
 */
export class MemoryStore {
  #tables = {
    repositories: new Map(),
    logs: new Map(),
    answers: new Map(),
    nodes: new Map(),
    seen: new Map(),
    formerNames: new Map(),
  };

  members = {
    nodes: () => [...this.#tables.nodes.values()].sort((a, b) => compare(a.name, b.name)),
    register: ({ name, address }) => {
      this.#tables.nodes.set(name, { name, state: this.#tables.nodes.get(name)?.state ?? 'active', address });
    },
    setState: (name, state) => {
      const node = this.#tables.nodes.get(name);
      if (node && node.state !== 'removed') this.#tables.nodes.set(name, { ...node, state });
    },
    heartbeat: (address) => [...this.#tables.seen.set(address, true).keys()].sort(),
    leave: (address) => void this.#tables.seen.delete(address),
  };

  formerNames = {
    lastHolder: (name) => this.#tables.formerNames.get(name),
    of: (ids) => {
      const unused = (id) => newestNames(this.#namesOf(id).filter(({ name }) => !this.byName(name)));
      return new Map(ids.map((id) => [id, unused(id)]).filter(([, names]) => names.length > 0));
    },
  };

  maintenance = {
    prune: (before) => {
      const { answers, logs } = this.#tables;
      for (const [id, { time }] of answers) if (time < before.answers) answers.delete(id);
      for (const [id, log] of logs) {
        const logFloor = log.findLast(({ entry }) => entry.time < before.log)?.entry.generation;
        if (logFloor === undefined) continue;
        if (logFloor > this.byId(id).logFloor) this.#update(id, { logFloor });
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
    claimVerification: (before) => {
      const [due] = this.#records()
        .filter(({ purged, verifiedAt }) => !purged && verifiedAt < before)
        .sort((a, b) => a.verifiedAt - b.verifiedAt);
      if (due) this.#update(due.id, { verifiedAt: Date.now() });
      return due;
    },
    noteVerification: (id, verifiedAt, fault) => void this.#update(id, { verifiedAt, fault }),
  };

  backUp() {
    return copyOf(this.#tables);
  }

  restore(backup) {
    this.#tables = copyOf(backup);
  }

  ping() {}

  close() {}

  byId(id) {
    return this.#tables.repositories.get(id);
  }

  byIds(ids) {
    return ids.flatMap((id) => this.byId(id) ?? []);
  }

  byName(name) {
    return this.#records().find((record) => isLive(record) && record.name === name);
  }

  list({ prefix, deleted, after = { name: '', id: '' }, limit }) {
    const order = (a, b) => compare(a.name, b.name) || compare(a.id, b.id);
    const isWanted = (record) => isCreated(record) && isLive(record) !== deleted && record.name.startsWith(prefix);
    const found = this.#records().filter((record) => isWanted(record) && order(record, after) > 0);
    return found.sort(order).slice(0, limit);
  }

  scan(afterId, limit) {
    const found = this.#records().filter((record) => isCreated(record) && record.id > afterId);
    return found.sort((a, b) => compare(a.id, b.id)).slice(0, limit);
  }

  reserve(record) {
    if (!this.byId(record.id)) this.#tables.repositories.set(record.id, record);
  }

  raiseEpoch(id, from, epoch, writer) {
    return this.byId(id)?.epoch === from ? this.#update(id, { epoch, writer }) : undefined;
  }

  decide({ previous, next, entries, answers, formerNames = [] }) {
    const { id, objectFormat, logFloor, createdAt, verifiedAt, fault, purged, ...changed } = next;
    const record = this.byId(id);
    if (record?.epoch !== previous.epoch || record.generation !== previous.generation) return { kind: 'fenced' };
    const duplicate = answers.find((answer) => this.answer(answer.id));
    if (duplicate) return { kind: 'duplicate', id: duplicate.id };
    if (isLive(next) && (this.byName(next.name)?.id ?? id) !== id) return { kind: 'name_taken' };
    if (new Set(answers.map((answer) => answer.id)).size < answers.length) throw new Error('UNIQUE constraint failed');
    const { generation, round, checksum } = next;
    const time = Date.now();
    this.#update(id, logFloor > previous.logFloor ? { ...changed, logFloor } : changed);
    const rows = entries.map((entry, index) => ({ round, checksum, entry: { generation, index, time, ...entry } }));
    this.#tables.logs.set(id, [...this.#log(id), ...rows]);
    for (const answer of answers) this.#tables.answers.set(answer.id, { time, answer });
    const holders = this.#tables.formerNames;
    for (const former of formerNames) {
      if (former.time > (holders.get(former.name)?.time ?? -1))
        holders.set(former.name, { repo: id, time: former.time });
    }
    const surplus = this.#namesOf(id)
      .sort((a, b) => b.time - a.time)
      .slice(MAX_FORMER_NAMES);
    for (const { name } of surplus) holders.delete(name);
    return { kind: 'decided' };
  }

  confirmHead({ id, epoch, generation }) {
    const holds = this.byId(id)?.epoch === epoch && this.byId(id).generation === generation;
    if (holds) this.#update(id, { provisionalHead: false });
    return holds;
  }

  roundAt(id, generation) {
    const row = this.#log(id).find(({ entry }) => entry.generation === generation);
    return row && { round: row.round, checksum: row.checksum };
  }

  log(id, after, limit) {
    const later = this.#log(id).flatMap(({ entry }) => (entry.generation > after ? entry : []));
    return later.filter(({ generation }) => generation <= (later[limit - 1]?.generation ?? Infinity));
  }

  answer(id) {
    return this.#tables.answers.get(id)?.answer;
  }

  remember(answer) {
    const { time = Date.now(), answer: had } = this.#tables.answers.get(answer.id) ?? {};
    if (had && (had.reply || JSON.stringify(had.outcome) !== JSON.stringify(answer.outcome))) return had;
    this.#tables.answers.set(answer.id, { time, answer: had ? { ...had, reply: answer.reply } : answer });
    return answer;
  }

  #records() {
    return [...this.#tables.repositories.values()];
  }

  #namesOf(id) {
    return [...this.#tables.formerNames].flatMap(([name, { repo, time }]) => (repo === id ? { name, time } : []));
  }

  #log(id) {
    return this.#tables.logs.get(id) ?? [];
  }

  #update(id, changes) {
    if (this.byId(id)) this.#tables.repositories.set(id, { ...this.byId(id), ...changes });
    return this.byId(id);
  }
}

function copyOf(tables) {
  return Object.fromEntries(Object.entries(tables).map(([name, rows]) => [name, new Map(rows)]));
}
