/** The JSON body of `/changes`. It is a diagnostic: its shape may change between releases. */

/** A part that is `readOnly` answers, but takes no writes. Only nodes have the last three conditions. */
export type PartCondition = 'up' | 'down' | 'readOnly' | 'catchingUp' | 'draining' | 'removed';

export interface Change {
  time: string;
  part: 'node' | 'coordinator' | 'store' | 'spool';
  /** A node's name, or a coordinator's address. A spool folder has the address of its coordinator, if that has one. */
  name?: string;
  condition: PartCondition;
  why?: string;
  /** The previous condition. Absent if the part has just joined. */
  was?: PartCondition;
  /** How long the previous condition lasted. Absent if it began before the coordinator started. */
  afterMs?: number;
}

export interface ChangeList {
  /** When the coordinator that saw the changes began to watch. */
  since: string;
  /** The last hundred, newest first. */
  changes: Change[];
}
