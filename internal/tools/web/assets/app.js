// Picks the page, keeps it current, and takes the keys.
//
// A page has load(params), view(data, params), and perhaps leave() and tick(data), for what the passing of time changes.

import {h, patch} from './dom.js';
import {empty, get, href, route, showTip, words} from './parts.js';
import {cluster} from './cluster.js';
import {history, queue, timeline} from './jobs.js';
import {job} from './job.js';
import {usage} from './usage.js';

const pages = new Map(Object.entries({cluster, queue, timeline, history, usage, job}));
const element = id => document.getElementById(id);
const links = [...document.querySelectorAll('nav a')];

/** What is on the screen: {name, params, data} or {name, error}. */
let shown = {};
let loading = false, again = false, loads = 0, nextLoad = 0, searching = false, abandon;

/** After so many milliseconds, a page says that it still waits. */
const patience = 5000;

function draw() {
  let body = h('.loading', {'aria-busy': true, 'aria-label': 'Loading'}, h('i'), h('i'), h('i'));
  if (shown.data) body = pages.get(shown.name).view(shown.data, shown.params);
  else if (shown.error) body = h('section.card', empty(shown.error.status === 503 ? 'The controller does not answer' : 'Nothing to show', words(shown.error)));
  patch(element('page'), h('.page', {key: shown.name + !shown.data}, body));
}

async function fetchPage() {
  const address = location.hash, {name, params} = route(), turn = ++loads;
  let result;
  try {
    if (!pages.has(name)) throw new Error('There is no such page.');
    result = {name, params, data: await pages.get(name).load(params)};
  } catch (error) {
    // In an outage the last picture is better than none, and the banner says that it is old.
    result = shown.data && (error.status ?? 503) === 503 ? shown : {name, error};
  }
  if (address !== location.hash || turn !== loads) return;
  shown = result;
  draw();
  if (searching) element('search')?.focus();
  searching = false;
}

/** One load runs at a time, and a busy cluster gets a rest between them. Going to another page abandons it. */
async function refresh() {
  again = true;
  if (loading) return;
  for (loading = true; again;) {
    while (performance.now() < nextLoad) await new Promise(resolve => setTimeout(resolve, 30));
    again = false;
    const began = performance.now(), address = location.hash, alarm = setTimeout(report, patience, {slow: true});
    await new Promise(resolve => fetchPage().catch(reportError).then(abandon = resolve));
    clearTimeout(alarm);
    report({slow: false});
    if (address === location.hash) nextLoad = performance.now() + Math.max(250, performance.now() - began);
  }
  loading = false;
}

function navigate() {
  const {name, params} = route();
  if (name !== shown.name || params.job !== shown.params?.job) {
    pages.get(shown.name)?.leave?.();
    shown = {name};
    draw();
    scrollTo(0, 0);
    element('page').focus({preventScroll: true});
  }
  for (const link of links) link.setAttribute('aria-current', link.hash === href(name) && 'page');
  document.title = `${params.job ? `Job ${params.job}` : links.find(link => link.hash === href(name))?.text ?? 'Sluice'} · ${document.body.dataset.cluster}`;
  showTip();
  nextLoad = 0;
  abandon?.();
  refresh();
}

const conditions = {
  connecting: ['', 'Connecting'],
  live: ['good', 'Live'],
  slow: ['wait', 'Waiting', 'The controller is slow to answer. This page will catch up when it does.'],
  down: ['bad', 'Controller down', 'The controller does not answer. Running jobs go on, and this page will catch up when it is back.'],
  lost: ['bad', 'Disconnected', 'The connection to sluice web is lost. If it has stopped, run it again for a new link.'],
};
const health = {stream: 'connecting', slow: false};

function report(change) {
  const {stream, slow} = Object.assign(health, change), [tone, label, warning] = conditions[stream === 'live' && slow ? 'slow' : stream];
  if (element('link').textContent === label) return;
  Object.assign(element('link'), {className: `link ${tone}`, textContent: label});
  Object.assign(element('banner'), {className: `banner ${tone}`, hidden: !warning, textContent: warning ?? ''});
  element('page').classList.toggle('stale', Boolean(warning));
}

/** A hidden tab lets go of its streams: a browser has few connections, and an unwatched server should end. */
let events;
function listen() {
  events?.close();
  if (document.hidden) return pages.get(shown.name)?.leave?.();
  events = new EventSource('data/events');
  events.onerror = () => report({stream: 'lost'});
  events.onmessage = ({data}) => {
    report({stream: JSON.parse(data).up ? 'live' : 'down'});
    refresh();
  };
}

function switchTheme() {
  const dark = localStorage.theme ? localStorage.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  document.documentElement.dataset.theme = localStorage.theme = dark ? 'light' : 'dark';
  draw();
}

function step(by) {
  const rows = [...document.querySelectorAll('.row-link')];
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
}

function search() {
  searching = !element('search');
  if (searching) location.hash = href('queue');
  else element('search').focus();
}

const keys = {
  '/': search, j: () => step(1), k: () => step(-1), t: switchTheme, '?': () => element('keys').showModal(),
  '[': () => element('previous')?.click(), ']': () => element('next')?.click(),
  ...Object.fromEntries(links.map((link, i) => [i + 1, () => link.click()])),
};

addEventListener('keydown', event => {
  if (event.target.matches('input, select, dialog *')) {
    if (event.key === 'Escape') event.target.blur();
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
});
for (const button of document.querySelectorAll('dialog button')) button.onclick = () => button.closest('dialog').close(button.value);
element('theme').onclick = switchTheme;
element('help').onclick = keys['?'];
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener('hashchange', navigate);
addEventListener('refresh', refresh);
addEventListener('redraw', draw);
addEventListener('resize', draw);
document.addEventListener('visibilitychange', listen);
setInterval(() => document.hidden || !shown.data || pages.get(shown.name).tick?.(shown.data), 5000);
// The server reads a long queue and history once, which it can do while the first page is looked at.
setTimeout(() => get('jobs', {view: 'queue'}).then(() => get('jobs', {view: 'history'})).catch(() => {}), 500);
navigate();
listen();
