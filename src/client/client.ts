import type {
  AddedKey,
  CreatedToken,
  HostKeyList,
  HostKeyView,
  Identity,
  KeyList,
  KeyView,
  NewKey,
  NewToken,
  RevokedToken,
  TokenList,
} from '../api/access.js';
import type { BackupPage, RestoredRepository, Settings } from '../api/backup-types.js';
import type { MissingCoordinator, NewNode, NodeView, RebalanceAnswer } from '../api/cluster.js';
import type {
  ActivityView,
  ChangeList,
  CheckedRepository,
  ClusterView,
  CommandAnswer,
  LogEntryView,
  LogPage,
  MirrorAnswer,
  MirrorLine,
  NewFork,
  ProtectionList,
  PurgeAnswer,
  RefList,
  RepositoryInfo,
  RepositoryList,
  RepositoryView,
  TransactionList,
  TransactionView,
  UsageView,
  WriteAnswer,
} from '../api/types.js';
import type { CreatedWebhook, NewWebhook, WebhookList, WebhookView } from '../api/webhooks.js';
import { type BundleDownload, readBundle } from './bundle.js';
import { type ListOptions, repoPath, WAIT_SECONDS } from './calls.js';
import { Features } from './features.js';
import type { Listing } from './listing.js';
import type { MirrorSource, NewRepository, ProtectionRule, RefUpdate } from './requests.js';
import type { Call, ReadOptions, WriteOptions } from './transport.js';

/** The HTTP API, with a method named after each route. `repo` is a repository's name, or `id:ID`. */
export class Client extends Features {
  /** In a large cluster, the health of the repositories may be some seconds old, unless `fresh` is set. */
  cluster(options?: { fresh?: boolean } & ReadOptions): Promise<ClusterView> {
    return this.callGet('/cluster', options);
  }

  /** Lists recent transactions, newest first. */
  transactions(query?: { repoId?: string; limit?: number } & ReadOptions): Promise<TransactionList> {
    return this.callGet('/transactions', query);
  }

  activity(options?: ReadOptions): Promise<ActivityView> {
    return this.callGet('/activity', options);
  }

  /** Lists the recent changes in the condition of the nodes, the coordinators and the store, newest first. */
  changes(options?: ReadOptions): Promise<ChangeList> {
    return this.callGet('/changes', options);
  }

  /** Returns the metrics in Prometheus's text format. */
  metrics({ signal }: ReadOptions = {}): Promise<string> {
    const call: Call = { method: 'GET', path: '/metrics', atRoot: true, signal, accept: 'text/plain' };
    return this.callWith(call, (exchange) => exchange.text());
  }

  addNode(node: NewNode, options?: WriteOptions): Promise<NodeView> {
    return this.callWrite('POST', '/cluster/nodes', node, options);
  }

  /** Begins or cancels a drain. `cluster` shows the drain's progress. */
  updateNode(name: string, change: { state: 'active' | 'draining' }, options?: WriteOptions): Promise<NodeView> {
    return this.callWrite('PATCH', `/cluster/nodes/${encodeURIComponent(name)}`, change, options);
  }

  /** Forgets a coordinator that is missing. */
  removeCoordinator(address: string, options: WriteOptions = {}): Promise<MissingCoordinator> {
    return this.callWrite('DELETE', `/cluster/coordinators/${encodeURIComponent(address)}`, undefined, options);
  }

  removeNode(name: string, { force, ...options }: { force?: boolean } & WriteOptions = {}): Promise<NodeView> {
    return this.callWrite(
      'DELETE',
      `/cluster/nodes/${encodeURIComponent(name)}${force ? '?force=true' : ''}`,
      undefined,
      options,
    );
  }

  /** Makes one batch of moves. Call it again while `remaining` is above zero. */
  rebalance({ limit, ...options }: { limit?: number } & WriteOptions = {}): Promise<RebalanceAnswer> {
    return this.callWrite('POST', '/cluster/rebalance', { limit }, { ...options, patient: true });
  }

  transaction(id: string, options?: ReadOptions): Promise<TransactionView> {
    return this.callGet(`/transactions/${encodeURIComponent(id)}`, options);
  }

  repositories(
    query?: { prefix?: string; search?: string; deleted?: boolean; unhealthy?: boolean } & ListOptions,
  ): Listing<RepositoryList, 'repos'> {
    return this.callList('/repos', 'repos', query);
  }

  repository(repo: string, options?: ReadOptions): Promise<RepositoryView> {
    return this.callGet(repoPath(repo), options);
  }

  /** Unlike `repository`, this asks no node, and works on a public repository without a token. */
  repositoryInfo(repo: string, options?: ReadOptions): Promise<RepositoryInfo> {
    return this.callGet(repoPath(repo, '/basic-info'), options);
  }

  createRepository(repository: NewRepository, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('POST', '/repos', repository, options);
  }

  /** Creates a repository with the refs, the HEAD and the LFS objects that `repo` has now. */
  fork(repo: string, fork: NewFork, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('POST', repoPath(repo, '/forks'), fork, { ...options, patient: true });
  }

  usage(query?: { prefix?: string } & ReadOptions): Promise<UsageView> {
    return this.callGet('/usage', query);
  }

  updateRepository(
    repo: string,
    change: { name?: string; defaultBranch?: string } | { public: boolean },
    options?: WriteOptions,
  ): Promise<RepositoryView> {
    return this.callWrite('PATCH', repoPath(repo), change, options);
  }

  deleteRepository(repo: string, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('DELETE', repoPath(repo), undefined, options);
  }

  /** `repo` must be `id:ID`. Without a `name`, the repository gets its old name back. */
  restoreRepository(repo: string, change: { name?: string } = {}, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('POST', repoPath(repo, '/restore'), change, options);
  }

  purgeRepository(repo: string, options?: WriteOptions): Promise<PurgeAnswer> {
    return this.callWrite('POST', repoPath(repo, '/purge'), {}, { ...options, patient: true });
  }

  verifyRepository(repo: string, options?: WriteOptions): Promise<CheckedRepository> {
    return this.callWrite('POST', repoPath(repo, '/verify'), {}, { ...options, patient: true });
  }

  repairRepository(repo: string, options?: WriteOptions): Promise<CheckedRepository> {
    return this.callWrite('POST', repoPath(repo, '/repair'), {}, { ...options, patient: true });
  }

  /** Makes the copy on `node` the repository's newest state. Whatever that copy lacks is lost. */
  acceptDataLoss(repo: string, node: string, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('POST', repoPath(repo, '/accept-data-loss'), { node }, { ...options, patient: true });
  }

  protections(repo: string, options?: ReadOptions): Promise<ProtectionList> {
    return this.callGet(repoPath(repo, '/protections'), options);
  }

  /** Replaces all the rules. */
  setProtections(repo: string, rules: ProtectionRule[], options?: WriteOptions): Promise<ProtectionList> {
    return this.callWrite('PUT', repoPath(repo, '/protections'), { rules }, options);
  }

  /** Adds or replaces the rules in `add`, and removes those with the patterns in `remove`. Other rules stay. */
  changeProtections(
    repo: string,
    change: { add?: ProtectionRule[]; remove?: string[] },
    options?: WriteOptions,
  ): Promise<ProtectionList> {
    return this.callWrite('POST', repoPath(repo, '/protections'), change, options);
  }

  /**
   * With `dropUnreachable`, objects that no ref reaches are deleted at once, so earlier writes can no longer be undone.
   */
  optimizeRepository(
    repo: string,
    how: { dropUnreachable?: boolean } = {},
    options?: WriteOptions,
  ): Promise<RepositoryView> {
    return this.callWrite('POST', repoPath(repo, '/optimize'), how, options);
  }

  /** Without a `limit`, all refs come in one snapshot. With a limit, the pages may show different generations. */
  refs(repo: string, query?: { prefix?: string; search?: string } & ListOptions): Listing<RefList, 'refs'> {
    return this.callList(repoPath(repo, '/refs'), 'refs', query);
  }

  writeRefs(repo: string, updates: RefUpdate[], options?: WriteOptions): Promise<WriteAnswer> {
    return this.callWrite('POST', repoPath(repo, '/refs'), { updates }, options);
  }

  /**
   * `wait` is how many seconds the coordinator may wait for a first entry. With `preview`, each entry has at most that
   * many updates.
   */
  log(
    repo: string,
    query?: { after?: number; wait?: number; preview?: number } & ListOptions,
  ): Listing<LogPage, 'entries'> {
    return this.callList(repoPath(repo, '/log'), 'entries', query);
  }

  /**
   * Yields the writes after a generation as they happen, until the repository is deleted. By default it starts at the
   * current generation.
   */
  async *follow(repo: string, { after, signal }: { after?: number } & ReadOptions = {}): AsyncGenerator<LogEntryView> {
    // The log is read by ID, so that a rename neither ends it nor switches to the name's next owner.
    let view = await this.repository(repo, { signal });
    const target = `id:${view.id}`;
    for (let seen = after ?? view.generation; !view.deletedAt || seen < view.generation; ) {
      const before = seen;
      for await (const entry of this.log(target, { after: seen, wait: WAIT_SECONDS, signal })) {
        seen = entry.generation;
        yield entry;
      }
      if (seen === before) view = await this.repository(target, { signal });
    }
  }

  git(repo: string, command: { args: string[]; stdin?: string }, options?: WriteOptions): Promise<CommandAnswer> {
    return this.callWrite('POST', repoPath(repo, '/git'), command, { ...options, patient: true });
  }

  mirror(
    repo: string,
    source: MirrorSource,
    { onProgress, idempotencyKey, signal }: WriteOptions & { onProgress?: (text: string) => void } = {},
  ): Promise<MirrorAnswer> {
    const call = { path: repoPath(repo, '/mirror'), body: source, accept: 'application/x-ndjson', patient: true };
    return this.callWith({ ...call, method: 'POST', idempotencyKey, signal }, async (exchange) => {
      for await (const line of exchange.lines<MirrorLine>()) {
        if ('result' in line) return line.result;
        if ('progress' in line && line.progress) onProgress?.(line.progress);
      }
      throw exchange.unanswered('the progress ended without a result');
    });
  }

  createToken(token: NewToken, options?: ReadOptions): Promise<CreatedToken> {
    return this.request({ method: 'POST', path: '/tokens', body: token, signal: options?.signal, unkeyed: true });
  }

  whoami(options?: ReadOptions): Promise<Identity> {
    return this.callGet('/whoami', options);
  }

  tokens(query?: ListOptions): Listing<TokenList, 'tokens'> {
    return this.callList('/tokens', 'tokens', query);
  }

  /** With `cascade`, it also revokes every token and key that this token minted, directly or indirectly. */
  revokeToken(id: string, { cascade, ...options }: { cascade?: boolean } & WriteOptions = {}): Promise<RevokedToken> {
    const path = `/tokens/${encodeURIComponent(id)}${cascade ? '?cascade=true' : ''}`;
    return this.callWrite('DELETE', path, undefined, options);
  }

  addKey(key: NewKey, options?: WriteOptions): Promise<AddedKey> {
    return this.callWrite('POST', '/keys', key, options);
  }

  keys(query?: ListOptions): Listing<KeyList, 'keys'> {
    return this.callList('/keys', 'keys', query);
  }

  removeKey(id: string, options?: WriteOptions): Promise<KeyView> {
    return this.callWrite('DELETE', `/keys/${encodeURIComponent(id)}`, undefined, options);
  }

  hostKey(options?: ReadOptions): Promise<HostKeyView> {
    return this.callGet('/host-key', options);
  }

  hostKeys(options?: ReadOptions): Promise<HostKeyList> {
    return this.callGet('/host-keys', options);
  }

  addWebhook(webhook: NewWebhook, options?: WriteOptions): Promise<CreatedWebhook> {
    return this.callWrite('POST', '/webhooks', webhook, options);
  }

  webhooks(query?: ListOptions): Listing<WebhookList, 'webhooks'> {
    return this.callList('/webhooks', 'webhooks', query);
  }

  removeWebhook(id: string, options?: WriteOptions): Promise<WebhookView> {
    return this.callWrite('DELETE', `/webhooks/${encodeURIComponent(id)}`, undefined, options);
  }

  /** Iterating yields only the repositories. Use `pages()` to get the tokens, keys and webhooks too. */
  backupRecords(query?: ListOptions): Listing<BackupPage, 'repos'> {
    return this.callList('/backup', 'repos', query);
  }

  bundle(repo: string, have: string[] = [], { signal }: ReadOptions = {}): Promise<BundleDownload> {
    const call = { path: repoPath(repo, '/bundle'), body: { have }, accept: '*/*', signal };
    return this.callWith({ ...call, method: 'POST' }, readBundle);
  }

  recreateRepository(repository: RestoredRepository, options?: WriteOptions): Promise<RepositoryView> {
    return this.callWrite('POST', '/backup/repos', repository, options);
  }

  restoreSettings(settings: Partial<Settings>, options?: WriteOptions): Promise<object> {
    return this.callWrite('POST', '/backup/settings', settings, options);
  }
}
