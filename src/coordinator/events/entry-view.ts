import type { LogEntryView } from '../../api/types.js';
import { refField, shortBranchName } from '../../git/ref-name.js';
import type { StoredLogEntry } from '../../store/store.js';

export function entryView(
  repoId: string,
  { time, updates, head, forwarded: _, ...same }: StoredLogEntry,
): LogEntryView {
  return {
    repoId,
    ...same,
    time: new Date(time).toISOString(),
    updates: updates.map(({ ref, ...values }) => ({ ...refField(ref), ...values })),
    defaultBranch: head === undefined ? undefined : shortBranchName(head),
  };
}
