/**
 * Every `reason` that an error can have, with the details that go with it. A reason narrows an error's code, for a
 * caller that reacts to one cause of it. Reasons are sent between processes and to clients, so none may be renamed.
 */
export type Reason = ConnectionReason | ReplicaReason | RefReason | RequestReason;

type ConnectionReason =
  /** The other process cannot be reached, has fallen silent, or is stopping. */
  | { reason: 'unreachable' }
  /** The node has another name, or belongs to another cluster. */
  | { reason: 'foreign' }
  /** The two processes have no protocol version in common. */
  | { reason: 'protocol' }
  /** A client has sent and received nothing for too long. */
  | { reason: 'idle' };

type ReplicaReason =
  /** The node follows a newer writer, which has this `epoch`. */
  | { reason: 'fenced'; epoch: number }
  /** The replica has not reached the state that the call needs. */
  | { reason: 'behind' }
  /** The replica cannot be removed while it is being read. */
  | { reason: 'busy' }
  /** Git would not lock the refs of the subtransaction with this index in the round. */
  | { reason: 'objection'; subtransaction: number }
  /** A pack that came with the vote must be staged by itself, so that Git can check it alone. */
  | { reason: 'stage_alone' }
  /** Git failed during a read, so the replica may be damaged. */
  | { reason: 'git' }
  /** The replica's copy of an LFS object is damaged or missing. */
  | { reason: 'lfs_damaged' }
  /** A copy does not fit on the node's disk until that has `neededBytes` free. The number is 0 if it is unknown. */
  | { reason: 'no_space'; neededBytes: number }
  /** The store has lost writes, and cannot recover them until these `nodes` answer. */
  | { reason: 'store_behind'; nodes: string[] };

export type PolicyRule =
  'denyForce' | 'denyDelete' | 'writers' | 'maxFileSize' | 'denyPaths' | 'requireLfsObjects' | 'hooks';

/** Why a ref update is refused. The error also names the ref. */
export type RefReason =
  | { reason: 'stale'; expected: string; actual: string }
  | { reason: 'missing_object'; revision: string }
  | { reason: 'deletion' | 'force'; pattern: string }
  /** A file rule adds `commit` and `path`, and a hook adds `commit`, `hook` and `output`. */
  | { reason: 'policy'; policy: string; rule: PolicyRule }
  | { reason: 'shallow' | 'not_a_commit' | 'default_branch' | 'name_clash' | 'ref_name' };

type RequestReason =
  /** There is no such repository. `renamed` is set if the name once belonged to one that is still there. */
  | { reason: 'repository'; renamed?: true; renamedTo?: string }
  /** A rename, a deletion or a move of HEAD would get round a policy that the caller does not manage. */
  | { reason: 'policy_escape'; policy: string }
  /** No rule gives an identity any access, or a person's SSH key has stopped working. */
  | { reason: 'no_rule' | 'lapsed' }
  | { reason: 'branch' }
  | { reason: 'revision'; revision: string }
  /** The `new` or the `old` value of a ref write names no object. */
  | { reason: 'unresolved'; which: 'new' | 'old' }
  | { reason: 'path' | 'path_clash' }
  /** The two sides of a merge have no common ancestor. */
  | { reason: 'unrelated' }
  | { reason: 'not_fast_forward' }
  | { reason: 'bad_pack' }
  /** A mirror cannot fetch its upstream, or would delete refs because the upstream has none. */
  | { reason: 'download' | 'empty_source' }
  /** A node cannot leave: it still has replicas, or they have nowhere to go. */
  | { reason: 'not_drained' | 'no_room' }
  /** A cursor of the feed is too old, or is from before the store went back in time. */
  | { reason: 'expired' | 'rolled_back' }
  /** A backup is damaged, or is in a format that this release does not know. */
  | { reason: 'damaged' | 'format' };

export type ReasonName = Reason['reason'];
