import type { RepositoryView } from '../../src/api/types.js';
import { searchOf } from '../api.js';
import { type Child, h } from '../dom.js';
import { heading, pill } from './common.js';
import { healthPill } from './repositories.js';

const TABS = {
  code: 'Code',
  history: 'History',
  branches: 'Branches',
  tags: 'Tags',
  compare: 'Compare',
  search: 'Search',
  replicas: 'Replicas',
};

export type Tab = keyof typeof TABS;

/** A repository has `replicas` only for those who may see them. */
type Repository = Pick<RepositoryView, 'id' | 'name' | 'public' | 'deletedAt' | 'health'> &
  Partial<Pick<RepositoryView, 'replicas'>>;

/** The name and the tabs that every page of a repository has. The tabs that show one revision keep `rev`. */
export function repositoryHeader(repo: Repository, current: Tab, aside: Child, rev?: string): Child {
  const { id, name, deletedAt, health, replicas } = repo;
  const hrefOf = (tab: string): string =>
    `#/repos/${id}${tab === 'code' ? '' : `/${tab}`}${/^(code|history|search)$/.test(tab) ? searchOf({ rev }) : ''}`;
  const tabs = Object.entries(TABS).filter(([tab]) => (tab === 'replicas' ? replicas : !deletedAt));
  return [
    heading(
      [
        name,
        repo.public && pill('plain', 'public'),
        deletedAt ? pill('bad', 'deleted') : health && healthPill(health.state),
      ],
      aside,
    ),
    h(
      'nav.sections',
      { 'aria-label': 'Repository', 'data-title': current === 'code' ? name : `${TABS[current]} · ${name}` },
      tabs.map(([tab, text]) => h('a.tab', { href: hrefOf(tab), 'aria-current': tab === current && 'page' }, text)),
    ),
  ];
}
