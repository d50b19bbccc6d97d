// The lists of jobs: the queue and the history. The server filters, sorts and pages them.

import {changed, get, href, route} from './calls.js';
import {h} from './dom.js';
import {count, duration, limit, moment, title} from './format.js';
import {badge, card, choices, clipped, empty, heading, jobLink, me, meter, nothing, pager, table} from './parts.js';

/** @param {Row} row */
export const rowKey = row => `${row.label}/${row.run}`;

/** @param {Row} row */
export const stateAndRun = row => [
  row.state ? badge(row.state) : h('span.tag', 'array'),
  (row.rerun || row.run > 0) && h('span.tag', `run ${row.run + 1}${row.rerun ? ', rerun since' : ''}`),
];

/** A narrow screen leaves out the columns that are extra. @type {Record<string, Column<Row>>} */
export const columns = {
  job: {name: 'Job', sort: 'id', cell: jobLink},
  name: {name: 'Name', sort: 'name', cell: row => clipped(row.name)},
  user: {name: 'User', sort: 'user', class: 'extra', cell: row => row.user},
  partition: {name: 'Partition', sort: 'partition', class: 'extra', cell: row => clipped(row.partition)},
  state: {name: 'State', sort: 'state', class: 'tags', cell: stateAndRun},
  nodes: {name: 'Nodes', sort: 'nodes', class: 'number extra', cell: row => count(row.nodes)},
  cpus: {name: 'CPUs', sort: 'cpus', class: 'number extra', cell: row => count(row.cpus)},
  gpus: {name: 'GPUs', sort: 'gpus', class: 'number extra', cell: row => (row.gpus ? count(row.gpus) : nothing())},
  time: {
    name: 'Time',
    sort: 'elapsed',
    class: 'extra',
    cell: row =>
      h(
        '.gauge',
        meter(row.elapsed, row.limit),
        row.state === 'PENDING'
          ? h('span.muted', limit(row.limit))
          : h('span', duration(row.elapsed), row.limit > 0 && h('span.muted', ` / ${duration(row.limit)}`)),
      ),
  },
  start: {
    name: 'Start',
    sort: 'start',
    class: 'extra',
    cell: row => (row.start ? h('span', {class: row.state === 'PENDING' && 'muted'}, moment(row.start)) : nothing()),
  },
  where: {
    name: 'Where or why',
    class: 'extra',
    cell: row => (row.state === 'PENDING' ? h('span.muted', clipped(row.reason)) : clipped(row.where)),
  },
  ran: {
    name: 'Ran for',
    sort: 'elapsed',
    class: 'number extra',
    cell: row => (row.start && row.state !== 'PENDING' ? duration(row.elapsed) : nothing()),
  },
  ended: {name: 'Ended', sort: 'end', class: 'extra', cell: row => moment(row.end, true)},
  exit: {name: 'Exit', class: 'number muted extra', cell: row => row.exit},
};

const leading = [
  columns.job,
  columns.name,
  columns.user,
  columns.partition,
  columns.state,
  columns.nodes,
  columns.cpus,
  columns.gpus,
];
const queueColumns = [...leading, columns.time, columns.start, columns.where];

/** A few jobs, in the order given. @param {Row[]} rows */
export const jobTable = rows =>
  table(
    queueColumns.map(column => ({...column, sort: undefined})),
    rows,
    {key: rowKey},
  );

/** @typedef {JobPage & {named: Row[]}} List */

/**
 * Fetches a list, and the jobs whose id the search is.
 * @param {string} view @param {string} sort @param {Params} params @returns {Promise<List>}
 */
export async function loadList(view, sort, params) {
  const id = params.q?.trim().match(/^\d+([_+]\d+)?$/)?.[0];
  /** @type {[JobPage, Row[]]} */
  const [page, named] = await Promise.all([
    get('jobs', {sort, ...params, view}),
    id ? get('named', {job: id}).catch(() => []) : [],
  ]);
  return {...page, named};
}

/** @param {List} data @param {Params} params @param {Child} body @param {Child} otherwise what stands for a list that is empty with no filter */
export function listCard(data, params, body, otherwise) {
  const filtered = ['q', 'user', 'partition', 'node', 'state'].some(name => params[name]);
  const clear = h('a', {href: href(route().name, {window: params.window})}, 'Clear the filters');
  return [
    data.named.length > 0 && card(`Job ${params.q}`, null, jobTable(data.named)),
    h(
      'section.card',
      {key: 'list'},
      toolbar(data, params),
      body || (filtered ? empty(data.named.length ? 'No other job matches' : 'No job matches', clear) : otherwise),
      data.total > 0 && pager(data),
    ),
  ];
}

/** @type {Page<List>} */
export const queue = {
  load: params => loadList('queue', 'turn', params),
  ages: data => data.rows.some(row => row.state === 'RUNNING'),
  view: (data, params) => [
    heading('Queue'),
    listCard(
      data,
      params,
      data.total > 0 && table(queueColumns, data.rows, {key: rowKey, sorted: params.sort}),
      empty('The queue is empty', 'Submit a job with ', h('code', 'sbatch'), ' and it appears here at once.'),
    ),
  ],
};

/** @type {Page<List>} */
export const history = {
  load: params => loadList('history', '-end', params),
  view: (data, params) => [
    heading(
      'History',
      choices('window', params.window ?? 86400, [
        [3600, 'Hour'],
        [86400, 'Day'],
        [604800, 'Week'],
        [2592000, '30 days'],
      ]),
    ),
    listCard(
      data,
      params,
      data.total > 0 &&
        table([...leading, columns.ran, columns.ended, columns.exit], data.rows, {key: rowKey, sorted: params.sort ?? '-end'}),
      empty('No job ended in that time', 'Choose a longer one above.'),
    ),
  ],
};

/** The chips keep this order whichever is chosen, and any other state comes before the last. */
const stateOrder = ['RUNNING', 'PENDING', 'COMPLETED', 'FAILED', 'CANCELLED'];

/** A run that another has followed is counted apart, so that each job counts once. @param {JobPage} data @param {Params} params */
export function stateChoices(data, params) {
  const {RERUN: reruns, ...states} = {...(params.state && {[params.state]: 0}), ...data.states};
  /** @param {string} state */
  const rank = state => `${(stateOrder.indexOf(state) + 10) % 10}${state}`;
  const sorted = Object.entries(states).sort(([a], [b]) => rank(a).localeCompare(rank(b)));
  /** @type {[string, string, number][]} */
  const all = [['', 'All', sorted.reduce((sum, [, n]) => sum + n, 0)]];
  for (const [state, n] of sorted) all.push([state, title(state), n]);
  if (reruns !== undefined) all.push(['RERUN', 'Earlier runs', reruns]);
  return choices('state', params.state ?? '', all);
}

/** @param {JobPage} data @param {Params} params */
function toolbar(data, params) {
  const partitions = new Set([...(data.partitions ?? []), params.partition].filter(Boolean));
  /** @param {Event} event */
  const choose = event => {
    const menu = /** @type {HTMLSelectElement} */ (event.target);
    location.hash = changed({partition: menu.selectedIndex ? menu.value : ''});
  };
  return h(
    'header.toolbar',
    stateChoices(data, params),
    choices('user', params.user ?? '', [
      ['', 'Everyone'],
      [me, 'Mine'],
    ]),
    h(
      'select',
      {'aria-label': 'Partition', value: params.partition ?? '', onchange: choose},
      h('option', {value: ''}, 'All partitions'),
      [...partitions].map(name => h('option', {value: name}, name)),
    ),
    params.node && h('a.tag', {href: changed({node: ''})}, `on ${params.node} ✕`),
  );
}
