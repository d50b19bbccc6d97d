// The heat map of the messages that a step's ranks sent.

import {Aside} from './calls.js';
import {h} from './dom.js';
import {bytes, plural} from './format.js';
import {card, choices, facts, note} from './parts.js';
import {tipped} from './tip.js';

/** A step's statistics do not change once it has ended. @type {Aside<HeatMap>} */
const heat = new Aside('traffic', 3600_000);

/** @param {Detail} data @param {Params} params */
const stepOf = ({traffic}, {step}) => traffic?.find(one => one === step) ?? traffic?.at(-1);

/** @param {Detail} data @param {Params} params */
export function wantTraffic(data, params) {
  if (data.traffic) heat.want({job: data.ref, run: data.run, step: stepOf(data, params)});
}

/** @param {Detail} data @param {Params} params */
export function trafficCard(data, params) {
  const {traffic} = data;
  if (!traffic) return null;
  const choice = choices(
    'step',
    stepOf(data, params) ?? '',
    traffic.map(step => [step, `Step ${step}`]),
  );
  if (!heat.value) return card('Traffic', choice, note(heat.error || 'Reading the statistics…'));
  const calls = Object.entries(heat.value.collectives).map(([name, n]) => [name, plural(n, 'call')]);
  return card(
    'Traffic',
    [h('span.muted', plural(heat.value.ranks, 'rank')), choice],
    heat.value.bytes.flat().some(Boolean)
      ? heatMap(heat.value)
      : note(
          calls.length
            ? 'The ranks made only collective calls, whose messages MPI sends by ways of its own.'
            : 'The ranks sent no bytes.',
        ),
    calls.length > 0 && facts(Object.fromEntries(calls)),
  );
}

/** @param {HeatMap} map */
function heatMap({bytes: cells, span, ranks}) {
  const side = cells.length;
  const most = Math.max(...cells.flat());
  /** @param {number} i */
  const who = i => (span > 1 ? `ranks ${i * span}–${Math.min(ranks, (i + 1) * span) - 1}` : `rank ${i}`);
  /** @param {number} n @param {number} x @param {number} y */
  const cell = (n, x, y) =>
    h('rect', {
      x,
      y,
      width: 0.95,
      height: 0.95,
      class: !n && 'none',
      opacity: n ? 0.25 + (0.75 * n) / most : 1,
      ...tipped(() => [`From ${who(y)} to ${who(x)}`, bytes(n)]),
    });
  // The margin and the labels keep their size, however many cells there are.
  const margin = side / 8;
  const marks = [...cells.keys()].filter(i => i % Math.ceil(side / 8) === 0);
  const from = cells.findIndex(row => row.includes(most));
  return h(
    '.heat',
    h(
      'svg',
      {
        id: 'heat',
        viewBox: `${-margin} ${-margin / 2} ${side + margin} ${side + margin / 2}`,
        'font-size': side / 28,
        role: 'img',
        'aria-label': 'Bytes sent between ranks',
      },
      marks.map(i => [h('text', {x: i + 0.5, y: -margin / 4}, i * span), h('text', {x: -margin / 2, y: i + 0.5}, i * span)]),
      cells.map((row, y) => row.map((n, x) => cell(n, x, y))),
    ),
    h(
      'p.muted',
      `Rows send and columns receive. The strongest colour is ${bytes(most)}, from ${who(from)} to ${who(cells[from].indexOf(most))}.`,
    ),
  );
}
