import { isDeepStrictEqual } from 'node:util';
import type { Settings } from '../../api/backup.js';
import type { RestoredPushMirrors } from '../../api/push-mirrors.js';
import type { Client } from '../../client/client.js';
import { ComitiaError, hasReason } from '../../common/errors.js';
import { countThatFills, jsonSizes } from '../../common/page-size.js';
import { BRANCH_PREFIX } from '../../git/ref-name.js';
import { checksumOf } from '../../protocol/ref-table.js';
import { type Batch, type Failure, forEach } from '../batch.js';
import { fill, type Replacing } from '../fill.js';
import { type LfsUploads, uploadMissing } from '../lfs.js';
import type { Remote } from '../push.js';
import type { Snapshot } from '../workspace.js';
import { readSavedAudit } from './audit.js';
import { unpacked } from './bundles.js';
import { besidePresentIssuers } from './issuers.js';
import { describeFaults, lfsVerifier, readLfsIndex, restoreLocks, savedObjectPath } from './lfs.js';
import { type Manifest, openBackup, type SavedRepository } from './manifest.js';
import { restorePushMirrors } from './push-mirrors.js';

const RECORDS_AT_ONCE = 500;

export interface RestoreOptions extends Replacing {
  backup?: string;
  /** Restores only this repository, given by name or as `id:ID`, and no settings. */
  repo?: string;
  as?: string;
  /** Restores only the settings. */
  settings?: boolean;
  withoutWebhooks?: boolean;
}

export interface Checked {
  backup: string;
  /** How many repositories succeeded. */
  repositories: number;
  failed: Failure[];
}

export interface RestoreReport extends Checked {
  /** The backup's webhooks that are now active in the cluster, whether this run or an earlier run restored them. */
  webhooks: { id: string; url: string }[];
  /** The backup's push mirrors, which are restored paused. */
  pushMirrors?: RestoredPushMirrors['mirrors'];
  /** The settings were not restored, because their policies could keep a later run from restoring what has failed. */
  settingsWithheld?: true;
}

/** Reads the backup as a restore would, and needs no cluster. */
export async function verifyBackup(dir: string, asked: string | undefined, batch: Batch): Promise<Checked> {
  const manifest = await openBackup(dir, asked);
  const { repos } = manifest;
  const verifyLfs = lfsVerifier(dir, batch.signal);
  const failed = await forEach(repos, batch, async (repo) => {
    await unpacked(dir, repo, batch.signal, () => verifyLfs(repo));
    return 'whole';
  });
  return {
    backup: manifest.name,
    repositories: repos.length - failed.length,
    failed: [...gapsOf(manifest), ...failed, ...(await readSavedAudit(dir, manifest.audit, batch))],
  };
}

/** A restore can be run again after any failure, and then does only what is left. */
export async function restoreBackup(
  remote: Remote,
  dir: string,
  options: RestoreOptions,
  batch: Batch,
): Promise<RestoreReport> {
  const { client } = remote;
  const manifest = await openBackup(dir, options.backup);
  const one = options.repo === undefined ? undefined : choose(manifest, options.repo);
  const repos = options.settings ? [] : one ? [one] : manifest.repos;
  await requireRecentCluster(client);
  if (!one && !options.settings) await requireEmpty(client, manifest);
  const settings =
    one || options.withoutWebhooks ? { ...manifest.settings, webhooks: [], restrictedWebhooks: [] } : manifest.settings;
  // Warn before any work, while there is still time to stop a practice restore that would call production's webhooks.
  for (const { url } of webhooksIn(settings))
    batch.onWarning(`This will switch on the webhook to ${url} (see --without-webhooks).`);

  const { overwrite, allowEmpty } = options;
  const restore = (repo: SavedRepository): Promise<string> =>
    unpacked(dir, repo, batch.signal, async (snapshot) => {
      const name = options.as?.replace(/\.git$/, '') ?? repo.name;
      if (options.as === undefined) await requireSameName(client, repo);
      const creation = creationOf(repo, name, snapshot);
      const createEmpty = () => client.recreateRepository({ ...creation, name });
      const index = await readLfsIndex(dir, repo);
      let uploads: LfsUploads | undefined;
      const uploadLfs = async (target: string): Promise<void> => {
        uploads = await uploadMissing(
          client,
          target,
          index.objects,
          (oid) => [savedObjectPath(dir, oid)],
          batch.signal,
        );
      };
      const upload = index.objects.length > 0 ? uploadLfs : undefined;
      const destination = { name, creation, createEmpty, upload, overwrite, allowEmpty, mayEndRedirect: true };
      const { id, changed, created } = await fill(remote, destination, snapshot, batch.signal);
      await protect(client, `id:${id}`, repo.protections);
      await restoreLocks(client, `id:${id}`, index, batch.signal);
      // A copy, or a repository that was in use, may have been meant to stay private since the backup was made.
      if (repo.public && (!one || (created && name === repo.name)))
        await client.updateRepository(`id:${id}`, { public: true });
      else if (repo.public && !(await client.repository(`id:${id}`)).public)
        batch.onWarning(`${repo.name} was public, but ${name} stays private (see comitia repo set-visibility).`);
      // One bad file is no reason to withhold the rest of the repository.
      if (uploads?.faults.length) throw new Error(`all else is restored, but ${describeFaults(uploads.faults)}`);
      return changed || uploads?.objects ? 'restored' : 'unchanged';
    });
  const failed = await forEach(repos, batch, restore);
  // The settings come last, so that no token can write to a half-restored repository, and no webhook reports the
  // restore.
  // Policies could refuse the history of a repository that is still to come, and tokens must not come without them.
  const withheld = !one && failed.length > 0 && hasPolicies(manifest.settings);
  if (!one && !withheld) await restoreSettings(client, await besidePresentIssuers(client, settings, batch.onWarning));
  const savedMirrors = one || withheld ? undefined : manifest.pushMirrors;
  const pushMirrors = savedMirrors && (await restorePushMirrors(client, savedMirrors));
  // The log may be long, and the cluster is of use without it.
  const unrestored = one ? [] : await readSavedAudit(dir, manifest.audit, batch, client);
  const gaps = gapsOf(manifest).filter(({ name }) => !options.settings && (!one || name === one.name));
  return {
    backup: manifest.name,
    repositories: repos.length - failed.length,
    webhooks: one ? [] : await switchedOn(client, manifest.settings),
    pushMirrors,
    failed: [...gaps, ...failed, ...unrestored],
    settingsWithheld: withheld || undefined,
  };
}

/**
 * Refuses a repository that was renamed since the backup. Its saved name would create a second copy, or lead to another
 * repository that has taken the name.
 */
async function requireSameName(client: Client, { id, name }: SavedRepository): Promise<void> {
  const present = await client.repository(`id:${id}`).catch((error: unknown) => {
    if (!hasReason(error, 'repository')) throw error;
  });
  if (!present || present.deletedAt || present.name === name) return;
  const advice = `give --as ${present.name} --overwrite to restore over it, or --as ${name} for a second repository`;
  throw new ComitiaError('conflict', `it has been renamed to ${present.name} since the backup: ${advice}`);
}

function webhooksIn({ webhooks, restrictedWebhooks = [] }: Settings): Settings['webhooks'] {
  return [...webhooks, ...restrictedWebhooks];
}

async function switchedOn(client: Client, saved: Settings): Promise<RestoreReport['webhooks']> {
  const present = new Set((await client.webhooks()).webhooks.map(({ id }) => id));
  return webhooksIn(saved)
    .filter(({ id }) => present.has(id))
    .map(({ id, url }) => ({ id, url }));
}

function creationOf(repo: SavedRepository, name: string, { refs }: Snapshot) {
  const { id, formerNames, objectFormat, head, replicationFactor } = repo;
  // The backup reads `provisionalHead` before it takes the bundle, so the bundle may already have the first branch.
  const provisionalHead = repo.provisionalHead && ![...refs.keys()].some((ref) => ref.startsWith(BRANCH_PREFIX));
  // A copy under another name must not be open to the tokens that name the original's ID, nor take its redirects.
  const identity = name === repo.name ? { id, formerNames } : {};
  return { ...identity, objectFormat, head, replicationFactor, provisionalHead };
}

/**
 * Adding a rule replaces any rule with the same pattern, so this merges them into the stricter rule. No ref loses
 * protection.
 */
async function protect(client: Client, repo: string, saved: SavedRepository['protections']): Promise<void> {
  if (saved.length === 0) return;
  const { rules } = await client.protections(repo);
  const strictest = [...new Set(saved.map(({ pattern }) => pattern))].map((pattern) => {
    const same = [...rules, ...saved].filter((rule) => rule.pattern === pattern);
    return {
      pattern,
      allowForce: same.every((rule) => rule.allowForce),
      allowDelete: same.every((rule) => rule.allowDelete),
    };
  });
  const add = strictest.filter((rule) => !rules.some((present) => isDeepStrictEqual(present, rule)));
  if (add.length > 0) await client.changeProtections(repo, { add });
}

function gapsOf({ failed, repos }: Manifest): Failure[] {
  const present = new Set(repos.map((repo) => repo.name));
  return failed.map(({ name, why }) => ({
    name,
    why: `the backup ${present.has(name) ? 'has only an older state of' : 'lacks'} it: ${why}`,
  }));
}

function choose({ repos }: Manifest, asked: string): SavedRepository {
  const matches = repos.filter(({ id, name }) => [`id:${id}`, name, `${name}.git`].includes(asked));
  const [match, ...others] = matches;
  if (!match) throw new ComitiaError('not_found', `the backup has no repository ${asked}`);
  if (others.length === 0) return match;
  const ids = matches.map(({ id }) => `id:${id}`).join(' or ');
  throw new ComitiaError('invalid', `the name ${asked} changed hands during the backup: give ${ids}`);
}

/** A coordinator of 0.1.0 would take the pushes, but give the repositories new IDs and none of their protections. */
async function requireRecentCluster(client: Client): Promise<void> {
  await client.hostKeys().catch((error: unknown) => {
    if (ComitiaError.from(error).code !== 'not_found') throw error;
    throw new ComitiaError('invalid', 'the cluster is older than this command: upgrade it');
  });
}

/** Refuses a cluster that has repositories, except for repositories that an earlier attempt has restored. */
async function requireEmpty(client: Client, manifest: Manifest): Promise<void> {
  const ids = new Set(manifest.repos.map((repo) => repo.id));
  // A repository whose ID the cluster had used before was restored under a new ID, so it is matched by checksum. It
  // is still empty if the attempt ended among its LFS objects.
  const checksums = new Map(
    manifest.repos.map(({ name, checksum, head, lfs }) => [name, lfs ? [checksum, checksumOf([], head)] : [checksum]]),
  );
  const refuse = (why: string): ComitiaError =>
    new ComitiaError(
      'exists',
      `a whole backup goes only into an empty cluster, and ${why}. For one repository, give --repo`,
    );
  for await (const { clusterId, repos = [] } of client.backupRecords().pages()) {
    if (clusterId === manifest.clusterId) throw refuse('this is the one that it was taken from');
    const other = repos.find(({ id, name, checksum }) => !ids.has(id) && !checksums.get(name)?.includes(checksum));
    if (other) throw refuse(`this one has ${other.name}`);
  }
}

/**
 * Sends one section after another. The policies come first, so an interrupted restore never leaves a token or an issuer
 * without the policies that bind it. Empty sections are left out, since an older cluster may not know them.
 */
async function restoreSettings(client: Client, { hostKey, hostKeys, ...lists }: Settings): Promise<void> {
  await client.restoreSettings({ hostKey, hostKeys });
  const sections = Object.entries(lists).sort(([a], [b]) => Number(b === 'policies') - Number(a === 'policies'));
  for (const [section, records = []] of sections) {
    for (let rest: unknown[] = records; rest.length > 0; ) {
      const some = rest.slice(0, RECORDS_AT_ONCE);
      const count = countThatFills(jsonSizes(some)) ?? some.length;
      await client.restoreSettings({ [section]: some.slice(0, count) });
      rest = rest.slice(count);
    }
  }
}

function hasPolicies(settings: Settings): boolean {
  return 'policies' in settings && Array.isArray(settings.policies) && settings.policies.length > 0;
}
