import { h } from '../../dom.js';

/** Outlines on a grid of 16 by 16. */
const PATHS = {
  folder: 'M1.5 3.5a1 1 0 0 1 1-1h3.2l1.6 2h6.2a1 1 0 0 1 1 1v7a1 1 0 0 1-1 1h-11a1 1 0 0 1-1-1z',
  file: 'M3.5 1.5h6l3.5 3.5v9.5h-9.5zM9.5 1.5v3.5h3.5',
  symlink: 'M3 13.5v-3a4 4 0 0 1 4-4h6M10 3l3.5 3.5L10 10',
  submodule: 'M8 1.5l6 3v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7',
  branch: 'M4.5 2v8.5M4.5 10.5a1.8 1.8 0 1 0 .01 0M11.5 2.5a1.8 1.8 0 1 0 .01 0M11.5 6.2c0 3-4 2-7 4',
  tag: 'M2 2h5.5l6.5 6.5-5.5 5.5-6.5-6.5zM5 5h.1',
  commit: 'M1 8h4M11 8h4M8 5a3 3 0 1 0 .01 0',
};

export function icon(name: keyof typeof PATHS): Element {
  return h(`svg.icon.icon-${name}`, { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('path', { d: PATHS[name] }));
}
