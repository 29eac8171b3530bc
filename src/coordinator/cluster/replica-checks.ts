export interface CheckOptions {
  /** Whether the check may be passed to the coordinator that is the writer. By default it may. */
  mayForward?: boolean;
  /** Skips the pause after a failed repair, because an operator has asked for the repair. */
  now?: boolean;
}

/** The interface through which the coordinator's parts ask for replicas to be checked. `Reconciler` implements it. */
export interface ReplicaChecks {
  /** Compares a node's copy with the store, and repairs or deletes the copy if necessary. It never rejects. */
  check(repo: string, node: string, options?: CheckOptions): Promise<void>;
  /**
   * Schedules a scan of all replicas, for example after a failed repair. The delay grows while repairs keep failing.
   */
  scanSoon(): void;
  /** Schedules a comparison of every node's list of repositories with the store. */
  searchNodes(): void;
  /**
   * Waits briefly for a running search for repositories that the store has lost. Returns whether a search was running.
   */
  awaitDiscovery(): Promise<boolean>;
}
