// The list of nodes, and a node's page.

import {get, href} from './calls.js';
import {h} from './dom.js';
import {count, mebibytes, moment, plural} from './format.js';
import {jobTable} from './jobs.js';
import {kindOf, stateOf} from './map.js';
import {card, empty, facts, heading, meter, nodeLink, note, nothing, pager, reservations, stat, table} from './parts.js';

const pageRows = 50;
const naturally = new Intl.Collator('en', {numeric: true}).compare;

/** @param {Tile} node */
const state = node => h('span.state', h('i', {class: kindOf(node)}), stateOf(node));

/** @param {number | undefined} used @param {number} all @param {(n: number) => string} say */
const gauge = (used, all, say) =>
  h('.gauge', meter(used ?? 0, all), h('span', say(used ?? 0), h('span.muted', ` / ${say(all)}`)));

/** @type {Column<Tile>[]} */
const columns = [
  {name: 'Node', sort: 'name', cell: node => nodeLink(node.name)},
  {name: 'State', sort: 'state', cell: state},
  {name: 'CPUs in use', class: 'extra', cell: node => gauge(node.usedCpus, node.cpus, count)},
  {name: 'Memory in use', class: 'extra', cell: node => gauge(node.usedMemory, node.memory, mebibytes)},
  {name: 'GPUs in use', class: 'extra', cell: node => (node.gpus ? gauge(node.usedGpus, node.gpus, count) : nothing())},
  {name: 'GPU type', sort: 'gpuTypes', class: 'extra', cell: node => node.gpuTypes},
  {name: 'Reservation', sort: 'reservation', class: 'extra', cell: node => node.reservation},
  {name: 'Reason', sort: 'reason', class: 'wrap', cell: node => node.reason},
];

/** @type {('name' | 'state' | 'gpuTypes' | 'reservation' | 'reason')[]} */
const texts = ['name', 'state', 'gpuTypes', 'reservation', 'reason'];

/** @type {Page<Overview>} */
export const nodes = {
  load: () => get('cluster'),
  view(data, {q = '', sort = 'name', page: wanted}) {
    const words = q.toLowerCase().split(/\s+/).filter(Boolean);
    const rows = data.nodes.filter(one => words.every(word => texts.some(field => one[field]?.toLowerCase().includes(word))));
    const by = texts.find(field => sort.endsWith(field));
    if (by && by !== 'name') rows.sort((a, b) => naturally(a[by] ?? '', b[by] ?? '')); // they come in order of name
    if (sort.startsWith('-')) rows.reverse();
    const page = Math.max(1, Math.min(Number(wanted) || 1, Math.ceil(rows.length / pageRows)));
    const shown = rows.slice((page - 1) * pageRows, page * pageRows);
    return [
      heading('Nodes'),
      h(
        'section.card',
        rows.length
          ? [table(columns, shown, {key: one => one.name, sorted: sort}), pager({page, size: pageRows, total: rows.length})]
          : empty('No node matches'),
      ),
    ];
  },
};

/** @type {Page<NodePage>} */
export const node = {
  load: params => get('node', {node: params.node}),
  ages: data => data.rows.length > 0,
  view: data => [
    heading([data.name, state(data)]),
    Boolean(data.reason) &&
      h(
        'p.callout.wait',
        {id: 'cause'},
        data.reason,
        data.reasonTime > 0 && h('span.muted', ` (${[data.reasonUser, moment(data.reasonTime)].filter(Boolean).join(', ')})`),
      ),
    data.state === 'transit' && h('p.callout.done', 'A job keeps it idle, so that no other traffic crosses its own.'),
    h(
      '.stats',
      stat('CPUs in use', count(data.usedCpus ?? 0), `of ${count(data.cpus)}`, meter(data.usedCpus ?? 0, data.cpus)),
      stat(
        'Memory in use',
        mebibytes(data.usedMemory ?? 0),
        `of ${mebibytes(data.memory)}`,
        meter(data.usedMemory ?? 0, data.memory),
      ),
      Boolean(data.gpus) &&
        stat(
          'GPUs in use',
          count(data.usedGpus ?? 0),
          `of ${data.gpus} ${data.gpuTypes ?? ''}`,
          meter(data.usedGpus ?? 0, data.gpus ?? 0),
        ),
    ),
    card('Jobs', null, data.rows.length ? jobTable(data.rows) : note('No job that you can see runs here.')),
    reservations(data.reservations),
    card(
      'Details',
      null,
      facts({
        Partitions: data.partitions?.map(name => [h('a', {href: href('queue', {partition: name})}, name), ' ']),
        Layout: `${plural(data.sockets, 'socket')} of ${plural(data.cores, 'core')}, each with ${plural(data.threads, 'thread')}`,
        Features: data.features,
        Resources: data.gres,
        'In use': data.gres && data.gresUsed,
        Comment: data.comment,
      }),
    ),
  ],
};
