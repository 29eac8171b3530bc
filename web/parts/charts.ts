import type { ActivityView } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { clock, duration, number, roundUp } from '../format.js';
import { card } from './common.js';

type Second = ActivityView['seconds'][number];

interface Series {
  name: string;
  colour: 'first' | 'second' | 'bad';
  /** Whether the legend has the sum over the chart, and not the last second's value. */
  isSummed?: boolean;
  /** Returns undefined for a second that has no value. */
  read(second: Second | undefined): number | undefined;
}

const HEIGHT = 100;
/** The chart shows one minute, and grows to five as there is more to show. */
const SPANS = [60, 120, 300];

export function activityCharts(activity: ActivityView): Element[] {
  return [
    chart('Writes per second', activity, number, [
      { name: 'all', colour: 'first', read: (second) => second?.writes ?? 0 },
      { name: 'failed', colour: 'bad', isSummed: true, read: (second) => second?.failed ?? 0 },
    ]),
    chart('Write latency', activity, duration, [
      { name: 'median', colour: 'first', read: (second) => second?.p50Ms },
      { name: '99th percentile', colour: 'second', read: (second) => second?.p99Ms },
    ]),
  ];
}

function chart(
  title: string,
  { to, seconds }: ActivityView,
  format: (value: number) => string,
  all: Series[],
): Element {
  const span = SPANS.find((length) => (seconds[0]?.time ?? to) >= to - length) ?? 300;
  const byTime = new Map(seconds.map((second) => [second.time, second]));
  const shown = Array.from({ length: span }, (_, index) => byTime.get(to - span + index));
  const top = roundUp(Math.max(2, ...all.flatMap(({ read }) => shown.map((second) => read(second) ?? 0))));
  const text = (value: number | undefined): string => (value === undefined ? '–' : format(value));

  const legend = all.map(({ name, colour, isSummed, read }) => {
    const value = isSummed ? shown.reduce((sum, second) => sum + (read(second) ?? 0), 0) : read(shown.at(-1));
    const label = isSummed ? `${name} in ${span / 60} min ` : `${name} `;
    return h(`span.key.figure.${colour}`, {}, label, h('b', {}, text(value)));
  });
  const tips = shown.map((second, index): Child => {
    const values = all.map(({ name, read }) => `${name} ${text(read(second))}`).join(', ');
    const tip = h('title', {}, `${clock((to - span + index) * 1000)}: ${values}`);
    return h('rect.tip', { x: index - 0.5, width: 1, height: HEIGHT }, tip);
  });
  const plot = h(
    'svg',
    {
      viewBox: `0 0 ${span - 1} ${HEIGHT}`,
      preserveAspectRatio: 'none',
      role: 'img',
      'aria-label': `${title}, over ${span} seconds`,
    },
    [0, HEIGHT / 2, HEIGHT].map((y) => h('line', { x2: span - 1, y1: y, y2: y })),
    all.map(({ colour, read }) => curve(colour, shown.map(read), top)),
    tips,
  );
  const axis = (kind: string, labels: string[]): Element =>
    h(
      `div.${kind}`,
      {},
      labels.map((label) => h('span', {}, label)),
    );
  return card(
    title,
    legend,
    h(
      'div.chart',
      {},
      axis('values', [top, top / 2, 0].map(format)),
      plot,
      axis('times', [`${span / 60} min ago`, 'now']),
    ),
  );
}

/**
 * Draws a series as a line, filled below unless its colour is `second`. The line breaks where there is no value, and a
 * lone value is a dot.
 */
function curve(colour: Series['colour'], values: (number | undefined)[], top: number): Element {
  let line = '';
  let area = '';
  for (const [x, value] of colour === 'bad' && !values.some(Boolean) ? [] : values.entries()) {
    if (value === undefined) continue;
    const point = `${x} ${(HEIGHT * (1 - value / top)).toFixed(1)}`;
    const begins = values[x - 1] === undefined;
    line += begins ? `M${point}h0` : `L${point}`;
    area += `${begins ? `M${x} ${HEIGHT}` : ''}L${point}${values[x + 1] === undefined ? `V${HEIGHT}z` : ''}`;
  }
  return h(`g.${colour}`, {}, colour !== 'second' && h('path.area', { d: area }), h('path.line', { d: line }));
}
