import { type ComitiaError, hasReason } from '../../common/errors.js';
import type { NodeLink } from '../cluster/node-link.js';

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 300_000;
/** The longest pause while a write cannot get its quorum without the replica. */
const URGENT_PAUSE_MS = 4000;
/** After this long a failure is forgotten. Even a copy that did not fit is tried again, since repositories can shrink. */
const KEPT_MS = 3_600_000;

interface Failure {
  error: unknown;
  at: number;
  pauseMs: number;
  /** The node's process at the time. */
  incarnation: string | undefined;
}

/** Remembers why the last repair of each replica failed, and says when the next may begin. */
export class RepairFailures {
  /** The oldest failure comes first. */
  readonly #failures = new Map<string, Failure>();

  /** Doubles the replica's pause. A node that cannot be reached costs nothing to try, so its pause stays short. */
  note(repo: string, node: NodeLink, error: unknown): void {
    const isCheap = hasReason(error, 'unreachable') || hasReason(error, 'fenced');
    const doubled = isCheap ? 0 : 2 * (this.#find(repo, node)?.pauseMs ?? 0);
    const pauseMs = Math.min(Math.max(FIRST_PAUSE_MS, doubled), LONGEST_PAUSE_MS);
    const at = performance.now();
    this.forget(repo, node);
    for (const [key, failure] of this.#failures) {
      if (at - failure.at < KEPT_MS) break;
      this.#failures.delete(key);
    }
    this.#failures.set(keyOf(repo, node), { error, at, pauseMs, incarnation: node.status?.incarnation });
  }

  forget(repo: string, node: NodeLink): void {
    this.#failures.delete(keyOf(repo, node));
  }

  /**
   * Ends the pauses, because a node has returned, and it may be the target or the source that was missing. A disk that a
   * copy has filled returns as soon as that copy is deleted, so a lack of space keeps its pause.
   */
  endPauses(): void {
    for (const failure of this.#failures.values()) if (!hasReason(failure.error, 'no_space')) failure.pauseMs = 0;
  }

  errorOf(repo: string, node: NodeLink): unknown {
    return this.#find(repo, node)?.error;
  }

  /** The error of a copy that did not fit, for as long as the node's disk has less free space than that copy needs. */
  lackOfSpace(repo: string, node: NodeLink): ComitiaError | undefined {
    const error = this.errorOf(repo, node);
    if (!hasReason(error, 'no_space')) return undefined;
    return (node.status?.disk.freeBytes ?? 0) < error.details.neededBytes ? error : undefined;
  }

  isDue(repo: string, node: NodeLink, isUrgent: boolean): boolean {
    const failure = this.#find(repo, node);
    if (!failure) return true;
    const pauseMs = isUrgent ? Math.min(failure.pauseMs, URGENT_PAUSE_MS) : failure.pauseMs;
    return performance.now() - failure.at >= pauseMs && !this.lackOfSpace(repo, node);
  }

  #find(repo: string, node: NodeLink): Failure | undefined {
    const failure = this.#failures.get(keyOf(repo, node));
    const isValid = failure && performance.now() - failure.at < KEPT_MS;
    return isValid && failure.incarnation === node.status?.incarnation ? failure : undefined;
  }
}

function keyOf(repo: string, node: NodeLink): string {
  return `${repo} ${node.name}`;
}
