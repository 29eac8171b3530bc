import { TOKEN } from '../../.build/helpers/tokens.js';
import { commitOf, pushBody, ZERO } from '../client.js';

export const SIGNED_IN = { authorization: `Bearer ${TOKEN}` };
export const PUSH_HEADERS = { ...SIGNED_IN, 'content-type': 'application/x-git-receive-pack-request' };

/** The body of a push that creates `ref`, at a commit of one file. */
export function bodyOf(ref, content) {
  const { oid, objects } = commitOf(content);
  return pushBody([[ZERO, oid, ref]], objects);
}

export async function pushFile(url, ref, content) {
  const request = { method: 'POST', headers: PUSH_HEADERS, body: bodyOf(ref, content) };
  const report = await (await fetch(`${url}/git-receive-pack`, request)).text();
  if (!report.includes(`ok ${ref}\n`)) throw new Error(`refused: ${report.slice(0, 300)}`);
}
