// Small pieces of a page.

import {changed, href} from './calls.js';
import {h} from './dom.js';
import {count, moment, share, title} from './format.js';

export const me = document.body.dataset.user ?? '';

/** @type {Record<string, string>} */
const tones = {
  RUNNING: 'good',
  COMPLETING: 'good',
  PENDING: 'wait',
  SUSPENDED: 'wait',
  COMPLETED: 'done',
  CANCELLED: 'off',
  REQUEUED: 'off',
};
/** @param {string} state */
export const tone = state => tones[state] ?? 'bad';
/** @param {string} state */
export const badge = state => h('span.badge', {class: tone(state)}, title(state));

/** The address of a row's array, or of its run. A job's last run is followed into the next. @param {Row} row */
export const pageOf = row =>
  row.array ? href('array', {job: row.array}) : href('job', {job: row.ref, run: row.rerun ? row.run : ''});
/** @param {Row} row */
export const jobLink = row => h('a.row-link', {href: pageOf(row), title: row.label}, row.label);
/** @param {string} name */
export const nodeLink = name => h('a.row-link', {href: href('node', {node: name})}, name);

/** @param {string} text */
export const clipped = text => h('span.clip', {title: text}, text);
export const nothing = () => h('span.muted', '–');

/** @param {Child} text @param {...Child} rest */
export const heading = (text, ...rest) => h('.heading', h('h1', text), rest);

/** @param {string} name @param {Child} aside @param {...Child} body */
export const card = (name, aside, ...body) => h('section.card', {key: name}, h('header', h('h2', name), aside), body);

/** @param {string} headline @param {...Child} advice */
export const empty = (headline, ...advice) => h('.empty', h('h2', headline), h('p.muted', advice));

/** @param {...Child} text */
export const note = (...text) => h('p.note.muted', text);

/** @param {string} name @param {string} value @param {string} remark @param {...Child} rest */
export const stat = (name, value, remark, ...rest) =>
  h('section.card.stat', h('h2', name), h('p', h('b', value), ' ', h('span.muted', remark)), rest);

/** @param {number} part @param {number} whole */
export const meter = (part, whole) => h('.meter', {'aria-hidden': true}, h('i', {style: `width:${share(part, whole)}%`}));

/** Named values, without those that are empty. @param {Record<string, Child>} values */
export const facts = values =>
  h(
    'dl.facts',
    Object.entries(values).map(([name, value]) => Boolean(value) && [h('dt', name), h('dd', value)]),
  );

/**
 * Links that set one parameter.
 * @param {string} name @param {string | number} current @param {[value: string | number, label: string, count?: number][]} all
 */
export const choices = (name, current, all) =>
  h(
    '.choices',
    {role: 'group', 'aria-label': title(name)},
    all.map(([value, label, n]) =>
      h(
        'a',
        {key: value, href: changed({[name]: value}), 'aria-current': String(value) === String(current)},
        label,
        n !== undefined && h('span.muted', count(n)),
      ),
    ),
  );

/**
 * @template T
 * @param {(Column<T> | false)[]} maybe @param {T[]} rows
 * @param {{key?: (row: T) => string, sorted?: string}} [options] key keeps a row's element, and so its focus, as others come and go
 */
export function table(maybe, rows, {key, sorted} = {}) {
  const columns = maybe.filter(column => column !== false);
  /** @param {Column<T>} column */
  const head = ({name, sort, class: kind}) => {
    if (!sort) return h('th', {class: kind, scope: 'col'}, name);
    const order = {[sort]: 'ascending', [`-${sort}`]: 'descending'}[sorted ?? ''];
    return h(
      'th',
      {class: kind, scope: 'col', 'aria-sort': order},
      h('a', {href: changed({sort: sorted === sort ? `-${sort}` : sort})}, name),
    );
  };
  /** @param {T} row */
  const line = row =>
    h(
      'tr',
      {key: key?.(row)},
      columns.map(column => h('td', {class: column.class, 'data-name': column.name}, column.cell(row))),
    );
  return h('.scroll', h('table', h('thead', h('tr', columns.map(head))), h('tbody', rows.map(line))));
}

/** @param {{page: number, size: number, total: number}} list */
export function pager({page, size, total}) {
  /** @param {string} id @param {number} to @param {string} label */
  const turn = (id, to, label) =>
    to >= 1 && (to - 1) * size < total && h('a.button', {key: id, id, href: changed({page: to})}, label);
  return h(
    'footer',
    h('span.muted', `${count((page - 1) * size + 1)}–${count(Math.min(total, page * size))} of ${count(total)}`),
    h('.buttons', turn('previous', page - 1, 'Previous'), turn('next', page + 1, 'Next')),
  );
}

/** @param {Band} band */
export const during = band => `${moment(band.start)} ${band.end ? `to ${moment(band.end)}` : 'onward'}`;

/** @param {Band[]} bands */
export const reservations = bands =>
  bands.length > 0 &&
  card(
    'Reservations',
    null,
    table(
      [
        {name: 'Name', cell: band => [h('b', band.name), band.maintenance && h('span.tag', 'maintenance')]},
        {name: 'When', class: 'wrap', cell: during},
        {name: 'Nodes', class: 'wrap', cell: band => band.nodes || nothing()},
        {name: 'For', class: 'wrap extra', cell: band => band.for || nothing()},
      ],
      bands,
    ),
  );
