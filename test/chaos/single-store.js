import { Postgres } from '../helpers/postgres.js';

/** One PostgreSQL server, which each coordinator reaches through a link of its own. */
export class SingleStore {
  members = [];
  promotions = [];
  #database;

  async start() {
    this.postgres = await Postgres.start();
    if (!this.postgres) throw new Error('PostgreSQL is not installed');
    this.#database = await this.postgres.database();
  }

  async stop() {
    await this.postgres?.stop();
  }

  /** `linkTo(server, target)` makes a link from the coordinator that gets this URL. */
  async url(linkTo) {
    const link = await linkTo(this.postgres, () => `127.0.0.1:${this.postgres.port}`);
    return Object.assign(new URL(this.#database), { host: link.address }).href;
  }

  query(sql) {
    return this.postgres.query(this.#database, sql);
  }

  async recovered() {
    await this.query('select');
  }
}
