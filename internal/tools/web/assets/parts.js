// What the pages share: addresses, calls, and small pieces of a page.

import {h} from './dom.js';
import {count, share, title} from './format.js';

export const me = document.body.dataset.user;

const query = params => new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();

/** The page and its parameters, which live in the address so that it can be kept and shared. */
export function route() {
  const [, name, rest] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return {name: name || 'cluster', params: Object.fromEntries(new URLSearchParams(rest))};
}

export const href = (name, params = {}) => `#/${name}${query(params) && '?'}${query(params)}`;

/** This page with other parameters, from its first row. */
export const changed = changes => href(route().name, {...route().params, page: '', ...changes});

export class Refusal extends Error {
  constructor(status, {message, hints}) {
    super(message);
    Object.assign(this, {status, hints: hints ?? []});
  }
}

export async function request(name, params, options) {
  const response = await fetch(`data/${name}?${query(params)}`, options);
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({message: response.statusText})));
  return response;
}

export const get = async (name, params = {}, options = {}) => (await request(name, params, options)).json();

export const words = error => [error.message, ...error.hints ?? []].join(': ');

const tones = {RUNNING: 'good', COMPLETING: 'good', PENDING: 'wait', SUSPENDED: 'wait', COMPLETED: 'done', CANCELLED: 'off', REQUEUED: 'off'};
export const tone = state => tones[state] ?? 'bad';
export const badge = state => h('span.badge', {class: tone(state)}, title(state));

export const jobLink = row => h('a.row-link', {href: href('job', {job: row.ref}), title: row.label}, row.label);

export const heading = (text, ...rest) => h('.heading', h('h1', text), rest);

export const card = (name, aside, ...body) => h('section.card', h('header', h('h2', name), aside), body);

export const empty = (headline, ...advice) => h('.empty', h('h3', headline), h('p.muted', advice));

export const stat = (name, value, note, ...rest) => h('section.card.stat', h('h2', name), h('p', h('b', value), ' ', h('span.muted', note)), rest);

export const meter = (part, whole, other = 0) => h('.meter', {'aria-hidden': true},
  h('i', {style: `width:${share(part, whole)}%`}), h('i.other', {style: `width:${share(other, whole)}%`}));

/** Links that set one parameter. Each choice is [value, label, count]. */
export const choices = (name, current, all) => h('.choices', {role: 'group', 'aria-label': name}, all.map(([value, label, n]) =>
  h('a', {href: changed({[name]: value}), 'aria-current': String(value) === String(current)}, label, n != null && h('span.muted', count(n)))));

/** Each column is {name, cell, class, sort}; one with `sort` has a heading that sorts by it. */
export function table(columns, rows, sorted) {
  const head = column => {
    const up = sorted === column.sort, down = sorted === `-${column.sort}`;
    if (!column.sort) return h('th', {class: column.class, scope: 'col'}, column.name);
    return h('th', {class: column.class, scope: 'col', 'aria-sort': up ? 'ascending' : down ? 'descending' : null},
      h('a', {href: changed({sort: up ? `-${column.sort}` : column.sort})}, column.name));
  };
  return h('.scroll', h('table', h('thead', h('tr', columns.map(head))),
    h('tbody', rows.map(row => h('tr', columns.map(column => h('td', {class: column.class}, column.cell(row))))))));
}

export function showTip(event, lines) {
  const tip = document.getElementById('tip');
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join('\n');
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

/** The properties of an element that has a tip. `lines` is given the pointer's event. */
export const tipped = lines => ({onpointermove: event => showTip(event, lines(event)), onpointerleave: () => showTip()});

/** Asks for the page to be fetched and drawn again, or only drawn. */
export const refresh = () => dispatchEvent(new Event('refresh'));
export const redraw = () => dispatchEvent(new Event('redraw'));
