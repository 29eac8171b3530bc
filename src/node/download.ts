import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { asLines, isGitRefusal, runGit, streamGit } from '../git/run.js';
import type { Exchange, Streams } from '../rpc/contract.js';
import { readHead, readRefs } from './layout.js';
import { snapshotOf } from './scratch.js';
import type { Services } from './services.js';

type Request = Streams['download']['request'];

/** The host's way to the network is the only part of its environment that a download keeps. */
const NETWORK_VARIABLES = ['http_proxy', 'https_proxy', 'HTTPS_PROXY', 'no_proxy', 'NO_PROXY', 'GIT_SSL_CAINFO'];

/** The credentials reach Git through its environment, which other users cannot read as they can a command line. */
const CREDENTIAL_HELPER = `!f() { printf 'username=%s\\npassword=%s\\n' "$MIRROR_USERNAME" "$MIRROR_PASSWORD"; }; f`;

/** Downloads a repository for a mirror. Sends its refs, then a pack of what the replica does not have. */
export function download(node: Services, request: Request, exchange: Exchange<'download'>): Promise<void> {
  if (request.state.generation === 0) return clone(node, request, exchange);
  return node.transactions.read(request, exchange.signal, (replica) => {
    const snapshot = snapshotOf(replica);
    return node.scratch.withRepository(snapshot, (gitDir) => clone(node, request, exchange, { ...snapshot, gitDir }));
  });
}

function clone(
  node: Services,
  { url, username, password, fsckIgnore, idleMs }: Request,
  { send, signal }: Exchange<'download'>,
  known?: ReturnType<typeof snapshotOf> & { gitDir: string },
): Promise<void> {
  const config = [
    'fetch.fsckObjects=true',
    ...fsckIgnore.map((id) => `fetch.fsck.${id}=ignore`),
    'http.lowSpeedLimit=1',
    `http.lowSpeedTime=${Math.ceil(idleMs / 1000)}`,
    'init.defaultBranch=main',
    // Bound to the origin, so that a redirect to another server gets no credentials.
    ...((username ?? password) === undefined ? [] : [`credential.${new URL(url).origin}.helper=${CREDENTIAL_HELPER}`]),
  ];
  const env = {
    ...Object.fromEntries(NETWORK_VARIABLES.map((name) => [name, process.env[name]])),
    GIT_ALLOW_PROTOCOL: 'http:https',
    MIRROR_USERNAME: username || 'git',
    MIRROR_PASSWORD: password,
  };
  const onStderr = (text: string): void => {
    send({ progress: text.replace(/^Cloning into .*\n/m, '') }).catch(ignore);
  };
  return node.scratch.withPath((gitDir) =>
    node.scratch.jobs.run(async () => {
      const args = ['clone', '--mirror', '--progress', '--template=', ...(known ? ['--reference', known.gitDir] : [])];
      await runGit({ args: [...args, '--', url, gitDir], config, env, onStderr, signal }).catch((error: unknown) => {
        if (!isGitRefusal(error)) throw error;
        const said = error.exit.stderr.match(/(?<=^(error|fatal): ).*/gm)?.join('; ') ?? error.message;
        const why = /could not read (Username|Password)/.test(said) ? 'the server asks for credentials' : said;
        throw new ComitiaError('invalid', `cannot download ${url}: ${why}`, { reason: 'download' });
      });
      const refs = await readRefs({ gitDir, signal });
      const head = await readHead(gitDir);
      const objectFormat = /objectformat = sha256/i.test(await readFile(join(gitDir, 'config'), 'utf8'))
        ? 'sha256'
        : 'sha1';
      await send({ objectFormat, head, refs: [...refs] });

      const present = known?.objectFormat === objectFormat ? [...known.refs.values()] : [];
      const revisions = new Set([...refs.values(), ...present.map((oid) => `^${oid}`)]);
      const pack = ['pack-objects', '--revs', '--stdout', '--thin', '--delta-base-offset', '-q'];
      for await (const chunk of streamGit({ args: pack, gitDir, signal }, asLines(revisions))) await send(chunk);
    }, signal),
  );
}
