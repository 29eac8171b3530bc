/** How any part of the coordinator asks for replicas to be looked at. The `Reconciler` does the work. */
export interface ReplicaChecks {
  /** Compares a node's copy with the store, and repairs or deletes it if it needs that. It never rejects. */
  check(repo: string, node: string, mayForward?: boolean): Promise<void>;
  /** Has all replicas scanned soon, as after a failed repair. The pause before that grows while repairs keep failing. */
  scanSoon(): void;
  /** Has the list of repositories on every node compared with the store again. */
  searchNodes(): void;
  /** Waits a little for the search for repositories that the store has lost. Returns whether one was under way. */
  awaitDiscovery(): Promise<boolean>;
}
