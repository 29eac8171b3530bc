import type {
  ClusterView,
  CommandAnswer,
  LogPage,
  MirrorAnswer,
  MirrorLine,
  Page,
  RefField,
  RefList,
  RepositoryList,
  RepositoryView,
  TransactionView,
  WriteAnswer,
} from '../api/types.js';
import { type Call, type Connection, Exchange } from './transport.js';

export interface WriteOptions {
  idempotencyKey?: string;
}

export interface NewRepository {
  name: string;
  defaultBranch?: string;
  objectFormat?: RepositoryView['objectFormat'];
  replicationFactor?: number;
}

export type RefUpdate = RefField & { new: string; old?: string };

export interface MirrorSource {
  url: string;
  username?: string;
  password?: string;
}

function repoPath(repo: string, below = ''): string {
  return `/repos/${encodeURIComponent(repo)}${below}`;
}

/** The HTTP API. `repo` is a repository's name, or `id:ID`. Lists come whole. */
export class Client {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  cluster(): Promise<ClusterView> {
    return this.#get('/cluster');
  }

  transaction(id: string): Promise<TransactionView> {
    return this.#get(`/transactions/${encodeURIComponent(id)}`);
  }

  async repositories(query: { prefix?: string; deleted?: boolean } = {}): Promise<RepositoryList> {
    const pages = await this.#pages<RepositoryList>('/repos', query);
    return { repos: pages.flatMap((page) => page.repos) };
  }

  repository(repo: string): Promise<RepositoryView> {
    return this.#get(repoPath(repo));
  }

  createRepository(repository: NewRepository, options?: WriteOptions): Promise<RepositoryView> {
    return this.#write('POST', '/repos', repository, options);
  }

  updateRepository(
    repo: string,
    change: { name?: string; defaultBranch?: string },
    options?: WriteOptions,
  ): Promise<RepositoryView> {
    return this.#write('PATCH', repoPath(repo), change, options);
  }

  deleteRepository(repo: string, options?: WriteOptions): Promise<RepositoryView> {
    return this.#write('DELETE', repoPath(repo), undefined, options);
  }

  /** Without a `limit` the answer is one snapshot, which pages could not be. */
  refs(repo: string, query: { prefix?: string } = {}): Promise<RefList> {
    return this.#get(repoPath(repo, '/refs'), query);
  }

  writeRefs(repo: string, updates: RefUpdate[], options?: WriteOptions): Promise<WriteAnswer> {
    return this.#write('POST', repoPath(repo, '/refs'), { updates }, options);
  }

  /** `wait` is how many seconds the coordinator may wait for a first entry. */
  async log(repo: string, query: { after?: number; wait?: number } = {}): Promise<LogPage> {
    const pages = await this.#pages<LogPage>(repoPath(repo, '/log'), query);
    return { entries: pages.flatMap((page) => page.entries) };
  }

  git(repo: string, command: { args: string[]; stdin?: string }, options?: WriteOptions): Promise<CommandAnswer> {
    return this.#write('POST', repoPath(repo, '/git'), command, options);
  }

  async mirror(
    repo: string,
    source: MirrorSource,
    { idempotencyKey, onProgress }: WriteOptions & { onProgress?: (text: string) => void } = {},
  ): Promise<MirrorAnswer> {
    const exchange = new Exchange(this.#connection, {
      method: 'POST',
      path: repoPath(repo, '/mirror'),
      body: source,
      accept: 'application/x-ndjson',
      idempotencyKey,
    });
    for await (const line of exchange.lines<MirrorLine>()) {
      if ('result' in line) return line.result;
      if ('progress' in line && line.progress) onProgress?.(line.progress);
    }
    throw exchange.unanswered('the progress ended without a result');
  }

  #get<T>(path: string, query?: Call['query']): Promise<T> {
    return new Exchange(this.#connection, { method: 'GET', path, query }).json();
  }

  #write<T>(method: Call['method'], path: string, body?: object, { idempotencyKey }: WriteOptions = {}): Promise<T> {
    return new Exchange(this.#connection, { method, path, body, idempotencyKey }).json();
  }

  async #pages<T extends Page>(path: string, query: Call['query']): Promise<T[]> {
    const pages: T[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.#get<T>(path, { ...query, cursor });
      pages.push(page);
      cursor = page.next;
    } while (cursor);
    return pages;
  }
}
