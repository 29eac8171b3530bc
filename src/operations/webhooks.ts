import { hash, randomBytes } from 'node:crypto';
import { isClusterAdmin, readsEverything } from '../access/authorize.js';
import type { Grant, Principal } from '../access/grant.js';
import { managesWebhook, tenancyOf } from '../access/webhooks.js';
import type { CreatedWebhook, NewWebhook, WebhookList, WebhookView } from '../api/webhooks.js';
import { type AllowedHost, isAllowedHost } from '../common/allowed-hosts.js';
import { afterWrite, ComitiaError } from '../common/errors.js';
import { countThatFills, jsonSizes } from '../common/page-size.js';
import type { Routines } from '../common/routines.js';
import { Slices } from '../common/slices.js';
import type { Cluster } from '../coordinator/cluster/cluster.js';
import type { Peers } from '../coordinator/cluster/peers.js';
import { requireAllUpgraded } from '../coordinator/cluster/upgrade.js';
import { announceAll } from '../coordinator/events/announce.js';
import { keyOf, SECRET_PREFIX, standardSecret } from '../coordinator/events/post.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { Backlog } from '../store/deliveries.js';
import type { Store } from '../store/store.js';
import { isRestricted, type Webhook } from '../store/webhooks.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';

/** Tenants' webhooks are counted apart, so that tenants cannot use up the cluster admins' room. */
const MAX_WEBHOOKS = 256;
const MAX_WEBHOOKS_OF_TENANTS = 1024;

export interface WebhookDeps {
  store: Store;
  routines: Routines;
  idempotency: Idempotency;
  cluster: Cluster;
  peers: Peers;
  webhookHosts: readonly AllowedHost[];
  maxTenantWebhooks: number;
}

export function addWebhook(deps: WebhookDeps, wanted: NewWebhook, caller: Caller): Promise<CreatedWebhook> {
  const run = async (): Promise<CreatedWebhook> => {
    // Port 0 is refused here and not in `parseUrl`, because a backup that has such a webhook must still restore.
    if (URL.parse(wanted.url)?.port === '0') throw new ComitiaError('invalid', 'no receiver can listen on port 0');
    const { url, repos, types, refs, secret = standardSecret(randomBytes(32)) } = wanted;
    const isTenant = !isClusterAdmin(caller.grant);
    if (isTenant) requireAllowedHost(deps.webhookHosts, parseUrl(url));
    const tenancy = isTenant ? await tenancyOf(deps.store, caller, repos) : {};
    // The ID is derived from the idempotency key, so a retry after a crash finds the webhook of the first attempt.
    const id = hash('sha256', caller.claim ? JSON.stringify(caller.claim) : randomBytes(16)).slice(0, 24);
    const webhook = { id, url, repos, types, refs, ...tenancy, secret, createdAt: Date.now() };
    const stored = await storeWebhook(deps, webhook, caller);
    const standard = standardSecret(keyOf(stored.secret));
    return { ...viewOf(stored), secret: standard === wanted.secret ? undefined : standard };
  };
  return deps.idempotency.once(caller, run, (view) => view);
}

/**
 * Stores a webhook, which receives only the writes that follow. Returns the webhook that the store has under its ID.
 */
export async function storeWebhook(
  deps: WebhookDeps,
  webhook: Webhook,
  caller: Caller,
  how?: { restored: true },
): Promise<Webhook> {
  const { store, routines } = deps;
  checkSecret(webhook.secret);
  const url = parseUrl(webhook.url).href;
  // No coordinator of release 0.1 starts on a store that has had such a webhook, so only the first must hear from them.
  if (isRestricted(webhook) && !(await store.webhooks.wereEverRestricted()))
    await requireAllUpgraded(deps, "a webhook with filters, or a tenant's webhook,");
  await announceAll(store, routines.signal);
  await store.webhooks.add({ ...webhook, url }, caller, {
    ...how,
    check: (others) => requireRoom(deps, webhook, others, caller.grant),
  });
  return (await afterWrite(store.webhooks.all())).find(({ id }) => id === webhook.id) ?? webhook;
}

function requireAllowedHost(allowed: readonly AllowedHost[], url: URL): void {
  if (isAllowedHost(allowed, url)) return;
  const why =
    allowed.length === 0 ? 'the operator allows other admins no hosts' : `the operator does not allow ${url.host}`;
  throw new ComitiaError('forbidden', `only a cluster admin can add this webhook, since ${why} (--webhook-host)`);
}

function requireRoom({ maxTenantWebhooks }: WebhookDeps, { owner }: Webhook, others: Webhook[], grant: Grant): void {
  const alike = others.filter((other) => (other.owner === undefined) === (owner === undefined));
  const [most, whose] = owner === undefined ? [MAX_WEBHOOKS, ''] : [MAX_WEBHOOKS_OF_TENANTS, ' of tenants'];
  if (alike.length >= most)
    throw new ComitiaError('too_large', `the cluster has reached the limit of ${most} webhooks${whose}`);
  if (isClusterAdmin(grant)) return;
  if (alike.filter((other) => other.owner === owner || managesWebhook(grant, other)).length < maxTenantWebhooks) return;
  const message = `this tenant has reached its limit of ${maxTenantWebhooks} webhooks (--max-tenant-webhooks)`;
  throw new ComitiaError('too_large', message);
}

/** No message repeats the URL, which may hold a secret. */
function parseUrl(text: string): URL {
  const url = URL.parse(text);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new ComitiaError('invalid', 'the URL must be an HTTP or HTTPS one');
  if (url.username || url.password)
    throw new ComitiaError('invalid', 'the URL may hold no credentials: the signature authenticates a delivery');
  return url;
}

function checkSecret(secret: string): void {
  if (!secret.startsWith(SECRET_PREFIX)) return;
  const key = keyOf(secret);
  const unpadded = (text: string): string => text.replace(/={1,2}$/, '');
  if (key.length === 0 || unpadded(standardSecret(key)) !== unpadded(secret))
    throw new ComitiaError('invalid', `a secret that starts with ${SECRET_PREFIX} must go on in base64`);
}

export async function listWebhooks(
  { store }: WebhookDeps,
  { limit, cursor }: PageQuery,
  { grant }: Principal,
): Promise<WebhookList> {
  const positionOf = ({ createdAt, id }: Webhook): string => `${String(createdAt).padStart(15, '0')} ${id}`;
  const after = cursor === undefined ? '' : fromCursor(cursor, /^\d{15} \w+$/);
  const rest: Webhook[] = [];
  await new Slices().forEach(await store.webhooks.all(), (webhook) => {
    if (positionOf(webhook) > after && (readsEverything(grant) || managesWebhook(grant, webhook))) rest.push(webhook);
  });
  const asked = rest.slice(0, limit);
  const page = asked.slice(0, countThatFills(jsonSizes(asked)));
  const last = page.at(-1);
  const backlogs = await store.deliveries.backlogs();
  return {
    webhooks: page.map((webhook) => viewOf(webhook, backlogs.get(webhook.id))),
    next: last && rest.length > page.length ? toCursor(positionOf(last)) : undefined,
  };
}

export function removeWebhook({ store, idempotency }: WebhookDeps, id: string, caller: Caller): Promise<WebhookView> {
  const find = async (): Promise<WebhookView> => {
    const webhook = (await store.webhooks.all()).find((each) => each.id === id);
    if (!webhook || !managesWebhook(caller.grant, webhook))
      throw new ComitiaError('not_found', 'there is no webhook with this ID');
    return viewOf(webhook);
  };
  const run = async (): Promise<WebhookView> => {
    const view = await idempotency.plan(caller, find);
    await store.webhooks.remove(view, caller);
    return view;
  };
  return idempotency.once(caller, run, (view) => view);
}

function viewOf({ id, url, repos, types, refs, owner, createdAt }: Webhook, backlog?: Backlog): WebhookView {
  return {
    id,
    url,
    repos,
    types,
    refs,
    owner,
    createdAt: new Date(createdAt).toISOString(),
    pending: backlog?.pending ?? 0,
    pendingSince: backlog && new Date(backlog.oldest).toISOString(),
    failure: backlog?.failure ?? undefined,
  };
}
