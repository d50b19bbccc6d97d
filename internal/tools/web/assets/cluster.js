// The cluster's page: what is free, the map, the partitions, and utilisation over time.

import {h} from './dom.js';
import {count, limit, moment, percent, share, title} from './format.js';
import {nodeMap, legend} from './map.js';
import {card, choices, empty, get, heading, href, meter, redraw, stat, table, tipped, words} from './parts.js';

/** The curve moves with time, so it is fetched apart, once a point of it has passed. */
let curve, curveError, fetching = false;

async function loadCurve() {
  if (fetching || performance.now() < curve?.due) return;
  fetching = true;
  try {
    [curve, curveError] = [await get('load'), null];
    curve.due = performance.now() + 1000 * Math.min(60, (curve.to - curve.from) / curve.cpus.length);
  } catch (error) {
    curveError = error;
  }
  fetching = false;
  redraw();
}

export const cluster = {
  load({layout}) {
    loadCurve();
    return get('cluster', {layout});
  },
  tick: loadCurve,
  view: data => [
    heading(document.body.dataset.cluster),
    h('.stats', free('Free CPUs', data.whole.cpus), data.whole.gpus.Total > 0 && free('Free GPUs', data.whole.gpus), free('Idle nodes', data.whole.nodes),
      jobs('Running', data.whole.running, 'RUNNING'), jobs('Waiting', data.whole.waiting, 'PENDING')),
    card('Nodes', [legend(data.nodes), data.layouts?.length > 1 && choices('layout', data.layout, data.layouts.map(name => [name, title(name)]))],
      data.sections.length ? nodeMap(data) : empty('No nodes to show', 'This site keeps its nodes private, or has none in a partition.')),
    h('.pair', card('Partitions', null, partitions(data)), card('Utilisation', keyOf(data.whole), chart(data.whole))),
  ],
};

const free = (name, tally) => stat(name, count(tally.Idle), `of ${count(tally.Total)}`,
  h('.gauge.whole', meter(tally.Allocated, tally.Total, tally.Other), h('span.muted', `${percent(tally.Allocated, tally.Total)} in use`)));

const jobs = (name, n, state) => stat(name, count(n), n === 1 ? 'job' : 'jobs', h('a.more', {href: href('queue', {state})}, 'Show in the queue'));

const room = tally => tally.Total ? h('.gauge', meter(tally.Allocated, tally.Total, tally.Other), h('span', count(tally.Idle), h('span.muted', ` / ${count(tally.Total)}`))) : h('span.muted', '–');

const partitions = data => table([
  {name: 'Name', cell: p => [h('a.row-link', {href: href('queue', {partition: p.name})}, p.name), p.default && h('span.tag', 'default'), p.state !== 'UP' && h('span.tag.bad', p.state.toLowerCase())]},
  {name: 'Free CPUs', cell: p => room(p.cpus)},
  data.whole.gpus.Total > 0 && {name: 'Free GPUs', cell: p => room(p.gpus)},
  {name: 'Running', class: 'number', cell: p => count(p.running)},
  {name: 'Waiting', class: 'number', cell: p => count(p.waiting)},
  {name: 'Time', class: 'number muted', cell: p => limit(p.limit)},
].filter(Boolean), data.partitions);

const series = whole => [['cpus', 'CPUs'], ['gpus', 'GPUs']].filter(([kind]) => whole[kind].Total > 0);

const keyOf = whole => h('.legend', series(whole).map(([kind, label]) => h('span', h('i', {class: kind}), label)));

function chart(whole) {
  if (!curve) return curveError ? empty('No history', words(curveError)) : h('.loading', h('i'));
  const points = curve.cpus.length, at = part => curve.from + part * (curve.to - curve.from);
  const time = part => moment(at(part), curve.to - curve.from < 3600);
  const line = kind => curve[kind].map((n, i) => `${i ? 'L' : 'M'}${i} ${100 - Math.min(100, share(n, whole[kind].Total))}h1`).join('');
  const tip = event => {
    const box = event.currentTarget.getBoundingClientRect(), i = Math.max(0, Math.min(points - 1, Math.floor(points * (event.clientX - box.left) / box.width)));
    return [time(i / points), ...series(whole).map(([kind, label]) => `${count(Math.round(curve[kind][i]))} ${label} (${percent(curve[kind][i], whole[kind].Total)})`)];
  };
  return h('.chart', h('.axis.y', ['100%', '50%', '0'].map(label => h('span', label))),
    h('svg', {viewBox: `0 0 ${points} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': 'The share of the cluster that jobs held, over time', ...tipped(tip)},
      [0, 50, 100].map(y => h('line', {x2: points, y1: y, y2: y})),
      series(whole).map(([kind]) => [h('path.area', {class: kind, d: `${line(kind)}V100H0Z`}), h('path', {class: kind, d: line(kind)})])),
    h('.axis.x', [time(0), time(0.25), time(0.5), time(0.75), 'now'].map(label => h('span', label))));
}
