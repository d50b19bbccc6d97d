// A chart of amounts over time.

import {h} from './dom.js';
import {moment, share} from './format.js';
import {tipped} from './tip.js';

/** @typedef {{kind: string, values: number[], most: number, say: (value: number) => string}} Series */

/**
 * Each value holds from its time to the next, so there is one time more than values.
 * @param {string} label what it shows, for those who cannot see it
 * @param {number[]} times @param {Series[]} all @param {string[]} scale the labels of the top, the middle and the bottom
 */
export function chart(label, times, all, scale) {
  const from = times[0];
  const length = times[times.length - 1] - from;
  /** @param {number} part */
  const time = part => moment(from + part * length, length < 1800);
  /** @param {Series} series */
  const line = ({values, most}) =>
    values
      .map(
        (n, i) =>
          `${i ? 'L' : 'M'}${share(times[i] - from, length)} ${100 - Math.min(100, share(n, most))}H${share(times[i + 1] - from, length)}`,
      )
      .join('');
  const tip = tipped(({x, width}) => {
    const i = Math.min(
      times.length - 2,
      Math.max(
        0,
        times.findLastIndex(t => t <= from + (length * x) / width),
      ),
    );
    return [moment(times[i], length < 1800), ...all.map(series => series.say(series.values[i]))];
  });
  const highest = all.map(series => series.say(Math.max(...series.values))).join(', and ');
  return h(
    '.chart',
    h(
      '.axis.y',
      scale.map(text => h('span', text)),
    ),
    h(
      'svg',
      {viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': `${label}. At most ${highest}.`, ...tip},
      [0, 50, 100].map(y => h('line', {x2: 100, y1: y, y2: y})),
      all.map(series => [
        h('path.area', {class: series.kind, d: `${line(series)}V100H0Z`}),
        h('path', {class: series.kind, d: line(series)}),
      ]),
    ),
    h(
      '.axis.x',
      [time(0), time(0.5), time(1)].map(text => h('span', text)),
    ),
  );
}
