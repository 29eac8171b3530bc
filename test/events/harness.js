import { Client } from 'comitia/client';
import { expect } from 'vitest';
import { TOKEN } from '../helpers/cluster.js';

export const clientOf = ({ url }, token = TOKEN) => new Client({ url, token });

/** A client with a new token that `minter` has made, and with that token's `id` and `token`. */
export async function holderOf(cluster, role, repos, minter = clientOf(cluster)) {
  const { id, token } = await minter.createToken({ name: 'tenant', role, repos, expiresIn: null });
  return Object.assign(clientOf(cluster, token), { id, token });
}

export const outline = (events) => events.map(({ type, repo }) => `${type} ${repo}`);

export const refusal = (code, text = '') => ({ code, message: expect.stringContaining(text) });
