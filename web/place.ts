/** The page's location: the part of the URL after `#/`. */
export interface Place {
  path: string;
  id: string;
  query: Record<string, string | undefined>;
}

/** The parameters of the replicas' page, whose URL was once the repository's own. */
const REPLICA_PARAMETERS = ['search', 'cursor', 'before'];

export function currentPlace(): Place {
  const [, given = '', search] = /^#\/?([^?]*)(.*)/s.exec(location.hash) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  const isFormerUrl = /^repos\/[^/]+$/.test(given) && REPLICA_PARAMETERS.some((name) => name in query);
  const path = isFormerUrl ? `${given}/replicas` : given;
  return { path, id: path.split('/')[1] ?? '', query };
}

/** Whether the place is in the code browser, which may be open to a visitor without a token. */
export function isCode({ path, id }: Place): boolean {
  const [section, , part] = path.split('/');
  return id !== '' && (section === 'browse' || (section === 'repos' && part !== 'replicas' && part !== 'log'));
}

/** Asks for the page to be built again at once. */
export function requestRefresh(): void {
  dispatchEvent(new Event('comitia-refresh'));
}
