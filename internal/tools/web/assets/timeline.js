// The timeline: running jobs up to their limits, the forecasts of waiting jobs, and reservations.

import {get, href} from './calls.js';
import {h} from './dom.js';
import {moment, plural, share, title, zoneAt} from './format.js';
import {listCard, loadList, rowKey} from './jobs.js';
import {choices, clipped, during, empty, heading, jobLink, note, tone} from './parts.js';

const day = 86400;

/** @typedef {import('./jobs.js').List & {bands: Band[], range: number}} Timeline */

/** @type {Page<Timeline>} */
export const timeline = {
  async load(params) {
    const range = Number(params.window ?? day);
    /** @type {[import('./jobs.js').List, Band[]]} */
    const [list, bands] = await Promise.all([loadList('timeline', 'start', params), get('reservations', {window: range})]);
    return {...list, bands, range};
  },
  ages: data => data.total > 0,
  view: (data, params) => [
    heading(
      'Timeline',
      h(
        '.legend',
        h('span', h('i.ran'), 'Has run'),
        h('span', h('i.left'), 'Until its limit'),
        h('span', h('i.planned'), 'Forecast'),
        h('span', h('i.reserved'), 'Reservation'),
      ),
      choices('window', data.range, [
        [3600, 'Hour'],
        [21600, '6 hours'],
        [day, 'Day'],
        [7 * day, 'Week'],
        [90 * day, '90 days'],
      ]),
    ),
    listCard(
      data,
      params,
      data.total + data.bands.length + data.unplanned + data.beyond > 0 && [
        data.total + data.bands.length > 0 && gantt(data),
        leftOut(data),
      ],
      empty('Nothing runs or waits'),
    ),
  ],
};

/** @param {Timeline} data */
const leftOut = ({unplanned, beyond}) =>
  unplanned + beyond > 0 &&
  note(
    'Not shown: ',
    unplanned > 0 && [
      h('a', {href: href('queue', {state: 'PENDING'})}, plural(unplanned, 'waiting job')),
      ' with no forecast, being held, dependent or far back in the queue',
    ],
    unplanned > 0 && beyond > 0 && '; and ',
    beyond > 0 && `${plural(beyond, 'job')} due to start after this range`,
    '.',
  );

/** Round times on the cluster's clock, as many as have room. @param {number} from @param {number} to */
function ticks(from, to) {
  const most = innerWidth < 760 ? 3 : 7;
  const gap =
    [15, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, day, 2 * day, 7 * day, 14 * day].find(n => (to - from) / n <= most) ??
    35 * day;
  const times = [];
  for (let local = Math.ceil((from + zoneAt(from).offset) / gap) * gap; local - zoneAt(from).offset < to; local += gap) {
    times.push(local - zoneAt(local - zoneAt(from).offset).offset);
  }
  return {times, withSeconds: gap < 60};
}

/** @param {Timeline} data */
function gantt({rows, bands, now, range}) {
  const ends = [...rows, ...bands].map(one => Math.max(one.end, one.start + 60));
  const ahead = 1.04 * Math.min(range, Math.max(now + 60, ...ends) - now);
  // A job that began long ago must not squeeze what lies ahead.
  const from = Math.max(Math.min(now - ahead / 12, ...rows.map(row => row.start)), now - ahead / 2);
  const to = now + ahead;
  /** @param {number} time */
  const place = time => share(Math.max(from, Math.min(to, time)) - from, to - from);
  /** @param {string} kind @param {number} start @param {number} end */
  const piece = (kind, start, end) =>
    h('i', {
      class: `${kind}${!end || end > to ? ' open' : ''}`,
      style: `left:${place(start)}%;width:${place(end || to) - place(start)}%`,
    });
  /** @param {Row} row */
  const lane = row => {
    const times = `${moment(row.start)} to ${row.end ? moment(row.end) : 'no limit'}`;
    return h(
      '.lane',
      {key: rowKey(row)},
      h('.who', jobLink(row), clipped(row.name), h('span.muted.extra', row.user), h('span.muted.when', times)),
      h(
        '.track',
        {role: 'img', 'aria-label': `${title(row.state)} on ${row.where}`, title: row.where},
        row.state === 'PENDING'
          ? piece('planned', row.start, row.end)
          : [piece(`ran ${tone(row.state)}`, row.start, now), piece('left', now, row.end)],
      ),
    );
  };
  /** @param {Band[]} same the occurrences of one reservation */
  const reserved = same =>
    h(
      '.lane.band',
      {key: same[0].name},
      h(
        '.who',
        h('b', same[0].name),
        clipped(same[0].nodes),
        h('span.muted.extra', same[0].maintenance ? 'maintenance' : same[0].for),
        h('span.muted.when', during(same[0])),
      ),
      h(
        '.track',
        same.map(band => piece('reserved', band.start, band.end)),
      ),
    );
  const {times, withSeconds} = ticks(from, to);
  const clear = innerWidth < 760 ? 20 : 7;
  /** @param {number} time */
  const hasRoom = time =>
    (place(time) > place(now) + clear / 2 || place(time) < place(now) - 1.5 * clear) && place(time) < 100 - 1.3 * clear;
  return h(
    '.gantt',
    h(
      '.scale',
      times.map(time => h('span', {style: `left:${place(time)}%`}, hasRoom(time) && moment(time, withSeconds))),
      bands.map(band => piece('shade', band.start, band.end)),
      h('span.now', {style: `left:${place(now)}%`}, 'now'),
    ),
    [...Map.groupBy(bands, band => band.name).values()].map(reserved),
    rows.map(lane),
  );
}
