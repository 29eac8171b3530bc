import type { RepositoryRecord } from '../store/store.js';
import { covers } from './authorize.js';
import type { Grant } from './grant.js';

/**
 * Whether the grant may know of a write at `time`, when the repository had this name. A name may get a new owner. So if
 * the repository has since been deleted or renamed out of reach, the grant must be older than the write.
 */
export function seesEvent(grant: Grant, record: RepositoryRecord, name: string, time: number): boolean {
  const { id, deletedAt } = record;
  if (!covers(grant, { id, name })) return false;
  return covers(grant, record) || covers(grant, { id, name, deletedAt: Math.min(time, deletedAt ?? time) });
}
