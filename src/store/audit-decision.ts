/** The audit entries of a decision: a summary of each entry that it adds to the repository's log. */

import type { AuditAction, AuditEntry } from '../api/audit.js';
import type { Actor } from '../api/types.js';
import { refField, shortBranchName } from '../git/ref-name.js';
import { auditEntry } from './audit-entry.js';
import type { Decision, LogEntry, RepositoryRecord } from './store.js';

/** How many refs or objects an entry names. The repository's log has them all. */
const SHOWN = 5;

type Summary = [AuditAction, details: object];

export function auditOfDecision({ previous, next, entries, authors = [] }: Decision): AuditEntry[] {
  return entries.flatMap((entry, index) => {
    const author = authors[index];
    const summary = entry.lfs ? summarizeLfs(entry, author?.lockOwner) : summarize(entry, previous);
    if (!summary) return [];
    const [action, details] = summary;
    return auditEntry(author ?? entry, action, { repo: next, details: { generation: next.generation, ...details } });
  });
}

function summarize(entry: LogEntry, previous: RepositoryRecord): Summary {
  const { type, updates, head, name = previous.name, protections, replicas } = entry;
  const hasRefs = updates.length > 0;
  const refs = updates.slice(0, SHOWN).map((update) => ({ ...refField(update.ref), old: update.old, new: update.new }));
  const details = {
    refCount: hasRefs ? updates.length : undefined,
    refs: hasRefs ? refs : undefined,
    previousName: name === previous.name ? undefined : previous.name,
    defaultBranch: head && shortBranchName(head),
    visibility: entry.public === undefined ? undefined : entry.public ? 'public' : 'private',
    protections,
    replicas,
    forkOf: entry.forkOf,
  };
  return [`repo.${type}`, details];
}

/** Uploads, and the locks that people take and release themselves, are only in the repository's log. */
function summarizeLfs({ actor, lfs: { dropped, unlocked } = {} }: LogEntry, owner?: Actor): Summary | undefined {
  if (owner && owner.tokenId !== actor.tokenId) return ['lfs.force-unlock', { path: unlocked, owner }];
  if (!dropped) return undefined;
  const bytes = dropped.reduce((sum, { size }) => sum + size, 0);
  return ['lfs.drop', { objects: dropped.length, bytes, oids: dropped.slice(0, SHOWN).map(({ oid }) => oid) }];
}
