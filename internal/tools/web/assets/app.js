// Picks the page, keeps it current, and takes the keys.

import {array} from './array.js';
import {changed, get, href, isOutage, route, words} from './calls.js';
import {cluster} from './cluster.js';
import {element, h, patch} from './dom.js';
import {zoneAt} from './format.js';
import {job} from './job.js';
import {history as pastJobs, queue} from './jobs.js';
import {node, nodes} from './nodes.js';
import {empty} from './parts.js';
import {timeline} from './timeline.js';
import {showTip} from './tip.js';
import {usage} from './usage.js';

/** @type {Map<string, Page<unknown>>} */
const pages = new Map(Object.entries({cluster, queue, timeline, history: pastJobs, usage, nodes, node, job, array}));
/** The pages that the search box filters. */
const searched = ['queue', 'timeline', 'history', 'nodes'];
const links = [...document.querySelectorAll('nav a')].filter(link => link instanceof HTMLAnchorElement);
const searchBox = /** @type {HTMLInputElement} */ (element('search'));

/** @typedef {{name: string, params: Params, data?: unknown, error?: unknown}} Picture */

/** What is on the screen. @type {Picture} */
let shown = {name: '', params: {}};
/** The last picture at each recent address, for Back and for an outage. @type {Map<string, Picture>} */
const pictures = new Map();
const mostPictures = 20;

/** After so many milliseconds, a page says that it still waits. */
const patience = 5000;

const rowLinks = () => [...document.querySelectorAll('.row-link')].filter(link => link instanceof HTMLElement);

function draw() {
  /** @type {Child} */
  let body = h('.loading', {role: 'status', 'aria-label': 'Loading'}, h('i'), h('i'), h('i'));
  if (shown.data) body = pages.get(shown.name)?.view(shown.data, shown.params);
  else if (shown.error)
    body = h(
      'section.card',
      empty(isOutage(shown.error) ? 'The controller does not answer' : 'Nothing to show', words(shown.error)),
    );
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  const place = rowLinks().indexOf(focused);
  patch(element('page'), h('.page', {key: shown.name + !shown.data}, body));
  // The row with the focus may have moved, which takes that away, or have gone.
  if (place >= 0 && document.activeElement !== focused) {
    (focused.isConnected ? focused : (rowLinks()[place] ?? rowLinks().at(-1)))?.focus({preventScroll: true});
  }
  showTip();
}

let loads = 0;
/** Where to scroll once the page has come, after Back. @type {number | undefined} */
let scrollBack;

async function fetchPage() {
  const address = location.hash;
  const {name, params} = route();
  const turn = ++loads;
  /** @type {Picture} */
  let result;
  try {
    const page = pages.get(name);
    if (!page) throw new Error('There is no such page.');
    result = {name, params, data: await page.load(params)};
    pictures.delete(address);
    pictures.set(address, result);
    if (pictures.size > mostPictures) pictures.delete([...pictures.keys()][0]);
  } catch (error) {
    // In an outage the last picture is better than none, and the banner says that it is old.
    result = (isOutage(error) && pictures.get(address)) || {name, params, error};
  }
  if (address !== location.hash || turn !== loads) return;
  shown = result;
  draw();
  if (scrollBack !== undefined) scrollTo(0, scrollBack);
  scrollBack = undefined;
}

const loader = {busy: false, again: false, restUntil: 0, abandon: () => {}};

/** One load runs at a time, and a busy cluster gets a rest between them. Going to another page abandons it. */
async function refresh() {
  loader.again = true;
  if (loader.busy) return;
  for (loader.busy = true; loader.again; ) {
    while (performance.now() < loader.restUntil) await new Promise(resolve => setTimeout(resolve, 10));
    loader.again = false;
    const [began, address] = [performance.now(), location.hash];
    const alarm = setTimeout(report, patience, {waiting: true});
    await new Promise(resolve => {
      loader.abandon = () => resolve(null);
      fetchPage().catch(reportError).then(resolve);
    });
    clearTimeout(alarm);
    report({waiting: false});
    if (address === location.hash) loader.restUntil = performance.now() + Math.max(250, performance.now() - began);
  }
  loader.busy = false;
}

function refreshNow() {
  loader.restUntil = 0;
  loader.abandon();
  refresh();
}

/** How far each entry of the browser's history was scrolled, by the number in its state. @type {Map<number, number>} */
const scrolled = new Map();
let entry = 0;

function navigate() {
  const {name, params} = route();
  const other = name !== shown.name || params.job !== shown.params.job || params.node !== shown.params.node;
  scrolled.set(entry, scrollY);
  scrollBack = scrolled.get(history.state);
  entry = history.state ?? Math.random();
  history.replaceState(entry, '');
  for (const dialog of document.querySelectorAll('dialog')) dialog.close('');
  if (searchBox.value !== (params.q ?? '')) searchBox.value = params.q ?? '';
  searchBox.placeholder = name === 'nodes' ? 'Search nodes (/)' : 'Search jobs (/)';
  if (other || params.page !== shown.params.page) scrollTo(0, 0);
  if (other) {
    pages.get(shown.name)?.leave?.();
    shown = ((scrollBack !== undefined || health.stream !== 'live') && pictures.get(location.hash)) || {name, params};
    if (document.activeElement !== searchBox) element('page').focus({preventScroll: true});
    draw();
  }
  const current = links.find(link => link.hash === href(name));
  for (const link of links) link.ariaCurrent = link === current ? 'page' : null;
  const subject = params.job ? `${name === 'array' ? 'Array' : 'Job'} ${params.job}` : (current?.text ?? params.node ?? 'Sluice');
  document.title = `${subject} · ${document.body.dataset.cluster}`;
  refreshNow();
}

/** @type {Record<string, [tone: string, label: string, warning?: string]>} */
const conditions = {
  connecting: ['', 'Connecting'],
  live: ['good', 'Live'],
  slow: ['wait', 'Waiting', 'The controller is slow to answer, so these figures are old. They will catch up when it does.'],
  down: ['bad', 'Controller down', 'The controller does not answer, so these figures are old. Running jobs go on.'],
  lost: ['bad', 'Disconnected', 'The connection to sluice web is lost. If it has stopped, run it again for a new link.'],
};
const health = {stream: 'connecting', waiting: false};

/** @param {Partial<typeof health>} change */
function report(change) {
  const {stream, waiting} = Object.assign(health, change);
  const [tone, label, warning] = conditions[stream === 'live' && waiting ? 'slow' : stream];
  if (element('link').textContent === label) return;
  Object.assign(element('link'), {className: `link ${tone}`, textContent: label});
  Object.assign(element('banner'), {className: `banner ${tone}`, hidden: !warning, textContent: warning ?? ''});
  element('page').classList.toggle('stale', Boolean(warning));
}

/** @type {EventSource | undefined} */
let events;

/** A hidden tab lets go of its streams: a browser has few connections, and an unwatched server should end. */
function listen() {
  events?.close();
  if (document.hidden) return pages.get(shown.name)?.leave?.();
  const source = new EventSource('data/events');
  events = source;
  source.onerror = () => {
    report({stream: 'lost'});
    // A browser tries again by itself, unless it was refused, as a proxy does while its server restarts.
    if (source.readyState === EventSource.CLOSED) setTimeout(() => events === source && listen(), 5000);
  };
  source.onmessage = ({data}) => {
    report({stream: data});
    refresh();
  };
}

function switchTheme() {
  const dark = localStorage.theme ? localStorage.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.theme = dark ? 'light' : 'dark';
  document.documentElement.dataset.theme = localStorage.theme;
  draw();
}

/** @param {number} by */
function step(by) {
  const rows = rowLinks();
  rows[Math.max(0, rows.indexOf(/** @type {HTMLElement} */ (document.activeElement)) + by)]?.focus();
}

/** @type {Record<string, () => void>} */
const keys = {
  '/': () => searchBox.focus(),
  j: () => step(1),
  k: () => step(-1),
  t: switchTheme,
  '?': () => /** @type {HTMLDialogElement} */ (element('keys')).showModal(),
  '[': () => document.getElementById('previous')?.click(),
  ']': () => document.getElementById('next')?.click(),
  ...Object.fromEntries(links.map((link, i) => [i + 1, () => link.click()])),
};

addEventListener('keydown', event => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.matches('input, select, dialog *')) {
    if (target === searchBox && ['Escape', 'Enter'].includes(event.key)) {
      event.preventDefault(); // Escape would also empty the box
      (event.key === 'Enter' ? rowLinks()[0] : element('page'))?.focus({preventScroll: true});
    }
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
});
searchBox.oninput = () => {
  if (searched.includes(route().name)) location.replace(changed({q: searchBox.value}));
  else location.hash = href('queue', {q: searchBox.value});
};
for (const button of document.querySelectorAll('button')) button.onclick = () => button.closest('dialog')?.close(button.value);
element('theme').onclick = switchTheme;
element('help').onclick = keys['?'];

const zone = zoneAt(Date.now() / 1000);
const offset = new Date(1000 * Math.abs(zone.offset)).toISOString().slice(11, 16);
element('zone').textContent =
  `Times are the cluster's: ${zone.name}${zone.offset ? ` (UTC${zone.offset < 0 ? '−' : '+'}${offset})` : ''}`;
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
localStorage.home = location.pathname; // for a link that is opened again: see guard.go
history.scrollRestoration = 'manual';
addEventListener('hashchange', navigate);
addEventListener('refresh', refreshNow);
addEventListener('outdated', refresh);
addEventListener('redraw', draw);
addEventListener('resize', draw);
document.addEventListener('visibilitychange', listen);
setInterval(() => !document.hidden && shown.data && pages.get(shown.name)?.ages?.(shown.data) && refresh(), 5000);
// The server reads a long queue and history once, which it can do while the first page is looked at.
setTimeout(
  () =>
    get('jobs', {view: 'queue'})
      .then(() => get('jobs', {view: 'history'}))
      .catch(() => {}),
  500,
);
navigate();
listen();
