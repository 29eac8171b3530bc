/** A name that a repository has given up, by a rename or by its deletion. */
export interface FormerName {
  name: string;
  /** Milliseconds since 1970, but always above the time of the name's previous holder, whatever the clocks say. */
  time: number;
}

export const MAX_FORMER_NAMES = 100;

/** Returns each name once, with its latest time, oldest first. Beyond the limit, the oldest names are left out. */
export function newestNames(names: FormerName[]): FormerName[] {
  const byTime = (a: FormerName, b: FormerName): number => a.time - b.time;
  const latest = new Map([...names].sort(byTime).map((former) => [former.name, former]));
  return [...latest.values()].sort(byTime).slice(-MAX_FORMER_NAMES);
}
