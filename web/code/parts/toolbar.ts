import { type Child, h } from '../../dom.js';
import { prose } from '../../parts/common.js';
import type { Context, Target, ViewName } from '../context.js';
import { pathToText } from '../paths.js';
import { refPicker } from './ref-picker.js';

function breadcrumbs(context: Context, view: ViewName): Element {
  const segments = context.path.split('/');
  const crumbs = segments.map((segment, index) => {
    const name = prose(pathToText(segment));
    const path = segments.slice(0, index + 1).join('/');
    return [
      h('span.muted', {}, '/'),
      view === 'files' && path === context.path ? h('b', {}, name) : context.link('files', { path }, name),
    ];
  });
  return h('div.crumbs', {}, context.link('files', {}, context.repo.name.replace(/.*\//, '')), crumbs);
}

/** The revision and the path of a view. Choosing another revision keeps the path and the parameters in `kept`. */
export function toolbar(context: Context, view: ViewName, actions: Child, kept: Target = {}): Element {
  const { rev, path } = context;
  return h(
    'div.toolbar',
    {},
    refPicker(context, 'Revision', rev, (chosen) => context.href(view, { ...kept, rev: chosen, path })),
    path !== '' && breadcrumbs(context, view),
    h('div.aside', {}, actions),
  );
}

/** Links to the ways of looking at one thing. */
export function choices(options: ([text: string, href: string] | false)[], current: string): Element {
  const links = options.map(
    (option) => option && h('a', { href: option[1], 'aria-current': option[0] === current && 'true' }, option[0]),
  );
  return h('div.choices', {}, links);
}
