/** Who manages a webhook, and which repositories it may hear of. */

import { ComitiaError } from '../common/errors.js';
import type { Store } from '../store/store.js';
import type { Webhook } from '../store/webhooks.js';
import { covers, isClusterAdmin, type Place, scopesOn } from './authorize.js';
import { isAdminOf } from './containment.js';
import { delegate } from './delegation.js';
import { fromStored, type Grant, type Principal } from './grant.js';

/** A cluster admin's webhook is hidden from every other admin, whatever its `repos` are. */
export function managesWebhook(grant: Grant, { owner, repos, bounds }: Webhook): boolean {
  return isClusterAdmin(grant) || (owner !== undefined && isAdminOf(grant, repos, bounds));
}

/** A tenant's webhook reaches what a token would reach that was created with it, for the same `repos`. */
export function watches({ owner, repos, bounds, createdAt }: Webhook, place: Place): boolean {
  if (owner === undefined) return covers({ repos }, { id: place.id, name: place.name });
  return scopesOn({ scopes: [{ role: 'read', repos, bounds, create: false }], since: createdAt }, place).length > 0;
}

/** The fields that keep a tenant's webhook within the tenant's reach. It throws if `repos` go beyond that reach. */
export async function tenancyOf(
  store: Store,
  { actor, grant }: Principal,
  repos: string[],
): Promise<Pick<Webhook, 'owner' | 'bounds'>> {
  // Every admin would manage a webhook for no repository.
  if (repos.length === 0) throw new ComitiaError('invalid', 'repos must have at least one glob or id:ID');
  const { scopes } = await delegate(store, grant, [{ role: 'read', repos }], undefined);
  return { owner: await firstOfLine(store, actor.tokenId), bounds: scopes[0]?.bounds };
}

/** Follows a token's creators up to the token that a cluster admin or an identity created. */
async function firstOfLine({ tokens }: Store, tokenId: string): Promise<string> {
  const line = new Set([tokenId]);
  let first = await tokens.byId(tokenId);
  while (first && !line.has(first.createdBy)) {
    const creator = await tokens.byId(first.createdBy);
    if (!creator || isClusterAdmin(fromStored(creator.grant))) break;
    line.add(creator.id);
    first = creator;
  }
  return first?.id ?? tokenId;
}
