// The lists of jobs: the queue, the history and the timeline. The server filters, sorts and pages them.

import {h} from './dom.js';
import {count, duration, limit, moment, plural, share, title} from './format.js';
import {badge, changed, choices, empty, get, heading, href, jobLink, me, meter, refresh, route, table, tipped, tone} from './parts.js';

const optional = n => n ? count(n) : h('span.muted', '–');
const clipped = text => h('span.clip', {title: text}, text);

const leading = [
  {name: 'Job', sort: 'id', cell: jobLink},
  {name: 'Name', sort: 'name', cell: row => clipped(row.name)},
  {name: 'User', sort: 'user', cell: row => row.user},
  {name: 'Partition', sort: 'partition', cell: row => clipped(row.partition)},
  {name: 'State', sort: 'state', cell: row => badge(row.state)},
  {name: 'Nodes', sort: 'nodes', class: 'number', cell: row => count(row.nodes)},
  {name: 'CPUs', sort: 'cpus', class: 'number', cell: row => count(row.cpus)},
  {name: 'GPUs', sort: 'gpus', class: 'number', cell: row => optional(row.gpus)},
];

const queueColumns = [...leading,
  {name: 'Time', sort: 'elapsed', cell: row => h('.gauge', meter(row.elapsed, row.limit), h('span', row.state !== 'PENDING' && duration(row.elapsed),
    h('span.muted', row.state === 'PENDING' ? limit(row.limit) : row.limit > 0 && ` / ${duration(row.limit)}`)))},
  {name: 'Start', sort: 'start', cell: row => !row.start ? h('span.muted', '–') : row.state === 'PENDING' ? h('span.muted', `by ${moment(row.start)}`) : moment(row.start)},
  {name: 'Where or why', cell: row => row.state === 'PENDING' ? h('span.muted', row.reason) : clipped(row.where)},
];

const historyColumns = [...leading,
  {name: 'Ran for', sort: 'elapsed', class: 'number', cell: row => duration(row.elapsed)},
  {name: 'Ended', sort: 'end', cell: row => moment(row.end, true)},
  {name: 'Exit', class: 'number muted', cell: row => row.exit},
];

const windows = [[3600, 'Hour'], [86400, 'Day'], [604800, 'Week'], [2592000, '30 days']];

function list({view, sort, body, extra, nothing}) {
  return {
    load: params => get('jobs', {sort, ...params, view}),
    tick: data => data.rows.some(row => row.state === 'RUNNING') && refresh(),
    view: (data, params) => [
      heading(title(view), extra?.(params)),
      h('section.card', toolbar(data, params), data.total ? [body(data, params.sort ?? sort), pager(data)] : emptiness(params, nothing)),
    ],
  };
}

export const queue = list({
  view: 'queue', sort: 'turn', body: (data, sort) => table(queueColumns, data.rows, sort),
  nothing: ['The queue is empty', 'Submit a job with ', h('code', 'sbatch'), ' and it appears here at once.'],
});

export const history = list({
  view: 'history', sort: '-end', body: (data, sort) => table(historyColumns, data.rows, sort),
  extra: params => choices('window', params.window ?? 86400, windows), nothing: ['No job ended in that time', 'Choose a longer one above.'],
});

export const timeline = list({
  view: 'timeline', sort: 'start', body: gantt,
  extra: () => h('.legend', h('span', h('i.ran'), 'Has run'), h('span', h('i.left'), 'Until its limit'), h('span', h('i.planned'), 'Planned')),
  nothing: ['Nothing runs or is planned', 'A waiting job is shown once the scheduler has planned its start.'],
});

function emptiness(params, nothing) {
  if (!['q', 'user', 'partition', 'node', 'state'].some(name => params[name])) return empty(...nothing);
  return empty('No job matches', h('a', {href: href(route().name, {window: params.window})}, 'Clear the filters'));
}

function toolbar(data, params) {
  const states = Object.entries({...params.state && {[params.state]: 0}, ...data.states});
  const partitions = new Set([...data.partitions ?? [], params.partition].filter(Boolean));
  return h('header.toolbar',
    h('input', {id: 'search', type: 'search', placeholder: 'Search id, name, user, account…', 'aria-label': 'Search', value: params.q ?? '', oninput: event => location.replace(changed({q: event.target.value}))}),
    h('select', {'aria-label': 'Partition', value: params.partition ?? '', onchange: event => { location.hash = changed({partition: event.target.selectedIndex ? event.target.value : ''}); }},
      h('option', {value: ''}, 'All partitions'), [...partitions].map(name => h('option', {value: name}, name))),
    choices('user', params.user ?? '', [['', 'Everyone'], [me, 'Mine']]),
    choices('state', params.state ?? '', [['', 'All', states.reduce((sum, [, n]) => sum + n, 0)], ...states.map(([state, n]) => [state, title(state), n])]),
    params.node && h('a.tag', {href: changed({node: ''})}, `on ${params.node} ✕`));
}

function pager({page, size, total}) {
  const turn = (id, to, label) => h('a.button', to >= 1 && (to - 1) * size < total ? {id, href: changed({page: to})} : {'aria-disabled': true}, label);
  return h('footer', h('span.muted', `${count((page - 1) * size + 1)}–${count(Math.min(total, page * size))} of ${count(total)}`),
    total > size && h('.buttons', turn('previous', page - 1, 'Previous'), turn('next', page + 1, 'Next')));
}

function gantt({rows, now}) {
  const last = Math.max(now + 60, ...rows.map(row => Math.max(row.end, row.start + 60)));
  // A job that began long ago must not squeeze what lies ahead.
  const ahead = 1.04 * (last - now), from = Math.max(Math.min(now - ahead / 12, ...rows.map(row => row.start)), now - 2 * ahead), to = now + ahead;
  const place = time => share(Math.max(from, Math.min(to, time)) - from, to - from);
  const gap = [15, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400, 604800].find(n => (to - from) / n <= 9) ?? Math.ceil((to - from) / 9);
  const zone = 60 * new Date().getTimezoneOffset(), ticks = [];
  for (let time = Math.ceil((from - zone) / gap) * gap + zone; time < to; time += gap) ticks.push(time);
  const piece = (kind, start, end) => h('i', {class: kind, style: `left:${place(start)}%;width:${place(end) - place(start)}%`});
  const lane = row => {
    const end = row.end || to, open = row.end ? '' : ' open';
    const times = `${moment(row.start)} to ${row.end ? moment(row.end) : 'no limit'}`;
    return h('.lane', h('.who', jobLink(row), clipped(row.name), h('span.muted', row.user), h('span.muted.number', plural(row.nodes, 'node'))),
      h('.track', {role: 'img', 'aria-label': `${title(row.state)}, ${times}`, ...tipped(() => [`${row.name}: ${title(row.state)}`, times, row.where])},
        row.state === 'PENDING' ? piece(`planned${open}`, row.start, end) : [piece(`ran ${tone(row.state)}`, row.start, now), piece(`left${open}`, now, end)]));
  };
  return h('.scroll', h('.gantt', h('.scale', ticks.map(time => h('span', {style: `left:${place(time)}%`}, Math.abs(place(time) - place(now)) > 4 && place(time) < 96 && moment(time, gap < 60))),
    h('span.now', {style: `left:${place(now)}%`}, 'now')), rows.map(lane)));
}
