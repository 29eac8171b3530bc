const NO_PAGE = { epoch: 0, rows: [] };

/** Stands in for `Journal`, and is tested against it. As there, one statement runs at a time. */
export class SimulatedJournal {
  #tail = Promise.resolve();

  /** `onCommit` hears of the metadata of each record that becomes committed. */
  constructor(disk, onCommit = () => {}) {
    this.disk = disk;
    this.onCommit = onCommit;
  }

  history(repo) {
    return this.#read(() => {
      const { epoch, rows } = this.#page(repo);
      const records = (committed) =>
        rows
          .filter((row) => row.body && row.committed === committed)
          .map(({ body, metadata }) => ({ ...body, metadata }));
      return { epoch, metadata: this.#metadata(repo), unsynced: records(true), precommitted: records(false).at(-1) };
    });
  }

  summaries(repos) {
    const summary = (repo) => [repo, { metadata: this.#metadata(repo), precommitted: this.#pending(repo)?.generation }];
    return this.#read(() => new Map(repos.filter((repo) => this.#page(repo).rows.length > 0).map(summary)));
  }

  unresolved() {
    return this.#read(() => this.#repos().filter((repo) => this.#pending(repo)));
  }

  listRepositories(after, limit) {
    return this.#read(() => {
      const held = this.#repos().filter((repo) => repo > after && this.#metadata(repo));
      return held.slice(0, limit).map((repo) => ({ repo, generation: this.#metadata(repo).generation }));
    });
  }

  fence(repo, epoch) {
    return this.#write(repo, (rows) => rows, epoch);
  }

  precommit(repo, record) {
    return this.#write(repo, (rows) => inserted(rows, record, false));
  }

  commit(repo, generation) {
    const commit = (row) => {
      if (row.metadata.generation !== generation) return row;
      this.onCommit(row.metadata);
      return { ...row, committed: true };
    };
    return this.#write(repo, (rows) => rows.map(commit));
  }

  abort(repo) {
    return this.#write(repo, committedOf);
  }

  install(repo, record) {
    this.onCommit(record.metadata);
    return this.#write(repo, (rows) => inserted(committedOf(rows), record, true));
  }

  checkpoint(repo, generation) {
    const strip = (row) => (row.metadata.generation === generation ? { ...row, body: undefined } : row);
    return this.#write(repo, (rows) => rows.filter(({ metadata }) => metadata.generation >= generation).map(strip));
  }

  forget(repo) {
    return this.#write(repo, () => []);
  }

  async sync() {
    await this.disk.wait();
    this.disk.journal.synced = new Map(this.disk.journal.written);
  }

  #repos() {
    return [...this.disk.journal.written.keys()].sort();
  }

  #page(repo) {
    return this.disk.journal.written.get(repo) ?? NO_PAGE;
  }

  #metadata(repo) {
    return this.#page(repo).rows.findLast((row) => row.committed)?.metadata;
  }

  #pending(repo) {
    return this.#page(repo).rows.findLast((row) => !row.committed)?.metadata;
  }

  #read(query) {
    return this.#inTurn(() => this.disk.wait().then(query));
  }

  #write(repo, change, epoch) {
    return this.#inTurn(async () => {
      await this.disk.beforeWrite();
      const page = this.#page(repo);
      this.disk.journal.written.set(repo, { epoch: epoch ?? page.epoch, rows: change(page.rows) });
      await this.sync();
    });
  }

  #inTurn(statement) {
    const result = this.#tail.then(statement);
    this.#tail = result.catch(() => {});
    return result;
  }
}

function committedOf(rows) {
  return rows.filter((row) => row.committed);
}

function inserted(rows, { metadata, ...body }, committed) {
  if (rows.some((row) => row.metadata.generation === metadata.generation)) throw new Error('UNIQUE constraint failed');
  return [...rows, { metadata, body, committed }].sort((a, b) => a.metadata.generation - b.metadata.generation);
}
