// The cluster's page: what the viewer could start now, the map, the reservations, and utilisation over time.

import {Aside, get, href} from './calls.js';
import {chart} from './chart.js';
import {h} from './dom.js';
import {count, duration, limit, mebibytes, percent, title} from './format.js';
import {legend, nodeMap} from './map.js';
import {card, choices, empty, heading, meter, nodeLink, note, nothing, reservations, stat, table} from './parts.js';

/** @type {Aside<PartitionOffers[]>} */
const offers = new Aside('free', 1000);
/** @type {Aside<Load>} */
const load = new Aside('load', 4000);

/** @type {Page<Overview>} */
export const cluster = {
  async load({layout}) {
    const overview = await get('cluster', {layout});
    offers.want();
    load.want();
    return overview;
  },
  ages: () => true,
  view: data => [
    heading(document.body.dataset.cluster),
    h(
      '.stats',
      best(offers.value ?? []),
      jobs('Running', data.whole.running, 'RUNNING'),
      jobs('Waiting', data.whole.waiting, 'PENDING'),
    ),
    card('What you can start now', h('span.muted', 'As one job, and as ', h('code', 'sluice free'), ' says'), partitions(data)),
    card(
      'Nodes',
      [
        legend(data.nodes),
        data.layouts &&
          data.layouts.length > 1 &&
          choices(
            'layout',
            data.layout,
            data.layouts.map(name => [name, title(name)]),
          ),
      ],
      data.sections.length
        ? nodeMap(data)
        : empty('No nodes to show', 'This site keeps its nodes private, or has none in a partition.'),
      outOfService(data.nodes),
    ),
    reservations(data.reservations),
    card(
      'Utilisation',
      h(
        '.legend',
        kinds(data.whole).map(([kind, label]) => h('span', h('i', {class: kind}), label)),
      ),
      utilisation(data.whole),
    ),
  ],
};

/** @param {Offer} offer */
const gpuName = offer => (offer.type ? `${offer.type} GPUs` : 'GPUs');

/** @param {Offer} offer */
const lasting = offer => (offer.time_limit < 0 ? 'for any time' : `for up to ${duration(offer.time_limit)}`);

/** The best offer of CPUs, and of each type of GPU. Partitions may overlap, so their offers cannot be added. @param {PartitionOffers[]} all */
function best(all) {
  const named = all.flatMap(p => [{name: 'CPUs', offer: p.cpus, p}, ...p.gpus.map(offer => ({name: gpuName(offer), offer, p}))]);
  return [...Map.groupBy(named, one => one.name).values()].map(group => {
    const {name, offer, p} = group.reduce((a, b) => ((b.offer.free - a.offer.free || b.offer.total - a.offer.total) > 0 ? b : a));
    return stat(
      `Free ${name}`,
      count(offer.free),
      `of ${count(offer.total)}`,
      h('span.muted.more', offer.free ? `in ${p.name}, ${lasting(offer)}` : 'None for you now'),
    );
  });
}

/** @param {string} name @param {number} n @param {string} state */
const jobs = (name, n, state) =>
  stat(name, count(n), n === 1 ? 'job' : 'jobs', h('a.more', {href: href('queue', {state})}, 'Show in the queue'));

/** @param {Offer} offer @param {(n: number) => string} say */
const room = (offer, say) =>
  h(
    '.offer',
    {title: offer.options && `sbatch ${offer.options}`},
    meter(offer.free, offer.total),
    h(
      'span',
      h('b', say(offer.free)),
      h('span.muted', ` of ${say(offer.total)}`),
      offer.type && ` ${offer.type}`,
      offer.free > 0 && offer.time_limit > 0 && h('span.muted', `, ${duration(offer.time_limit)}`),
    ),
  );

/** @param {Overview} data */
function partitions(data) {
  /** @param {Group} group @param {(p: PartitionOffers) => Child} show */
  const offered = (group, show) => {
    const p = offers.value?.find(one => one.name === group.name);
    return p ? show(p) : h('span.muted', offers.value || offers.error ? '–' : '…');
  };
  /** @param {Group} p */
  const name = p => [
    h('a.row-link', {href: href('queue', {partition: p.name})}, p.name),
    p.default && h('span.tag', 'default'),
    p.state !== 'UP' && h('span.tag.bad', p.state.toLowerCase()),
    offers.value?.map(one => one.name === p.name && one.cause !== '' && h('p.muted.cause', `Nothing starts now: ${one.cause}.`)),
  ];
  return [
    h(
      '.stacked',
      table(
        [
          {name: 'Partition', class: 'wrap', cell: name},
          data.whole.gpus > 0 && {
            name: 'GPUs',
            cell: group => offered(group, p => (p.gpus.length ? p.gpus.map(offer => room(offer, n => count(n))) : nothing())),
          },
          {name: 'CPUs', cell: group => offered(group, p => room(p.cpus, count))},
          {name: 'Memory on a node', cell: group => offered(group, p => room(p.memory_mib, mebibytes))},
          {name: 'Running', class: 'number extra', cell: p => count(p.running)},
          {name: 'Waiting', class: 'number extra', cell: p => count(p.waiting)},
          {name: 'Longest job', class: 'number muted extra', cell: p => limit(p.limit)},
        ],
        data.partitions,
      ),
    ),
    offers.error !== '' && note(offers.error),
  ];
}

/** @param {Tile[]} nodes */
function outOfService(nodes) {
  const most = 8;
  const all = nodes.filter(node => node.reason);
  return (
    all.length > 0 &&
    h(
      'ul.reasons',
      all.slice(0, most).map(node => h('li', nodeLink(node.name), ` ${node.state}: ${node.reason}`)),
      all.length > most && h('li', h('a', {href: href('nodes', {sort: '-reason'})}, `${count(all.length - most)} more`)),
    )
  );
}

/** @type {['cpus' | 'gpus', string][]} */
const resources = [
  ['cpus', 'CPUs'],
  ['gpus', 'GPUs'],
];

/** @param {Group} whole */
const kinds = whole => resources.filter(([kind]) => whole[kind] > 0);

/** @param {Group} whole */
function utilisation(whole) {
  const curve = load.value;
  if (!curve) return load.error ? empty('No history', load.error) : h('.loading', h('i'));
  const times = Array.from(
    {length: curve.cpus.length + 1},
    (_, i) => curve.from + (i * (curve.to - curve.from)) / curve.cpus.length,
  );
  return chart(
    'The share of the cluster that jobs held, over time',
    times,
    kinds(whole).map(([kind, label]) => ({
      kind,
      values: curve[kind],
      most: whole[kind],
      say: n => `${count(Math.round(n))} ${label} (${percent(n, whole[kind])})`,
    })),
    ['100%', '50%', '0'],
  );
}
