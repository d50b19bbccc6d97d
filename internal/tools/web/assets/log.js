// Shows a window of a job's log, and follows the last. The server has drawn the lines as a terminal would.

import {changed, redraw, request, words} from './calls.js';
import {h} from './dom.js';
import {card, note} from './parts.js';

const mostLines = 2000;

/** @typedef {{key: string, stop: AbortController, reading: boolean, error: string, window?: LogUpdate}} Log */

/** @type {Log | undefined} */
let log;

export function stopLog() {
  log?.stop.abort();
  log = undefined;
}

/** Reads a log, unless it already does. One that could not be read is tried again at each call. @param {Detail} data @param {Params} params */
export function followLog({ref, run}, {file, before, after}) {
  const params = {job: ref, run, file, before, after};
  const key = Object.values(params).join();
  const old = log?.key === key ? log : undefined;
  if (old?.reading || (old?.window && (before || after))) return;
  stopLog();
  log = {error: '', ...old, key, reading: true, stop: new AbortController()};
  read(log, params);
}

/** @param {Log} mine @param {import('./calls.js').Values} params */
async function read(mine, params) {
  try {
    const {body} = await request('log', params, {signal: mine.stop.signal});
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = '';
    for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
      const messages = (unfinished + part.value).split('\n');
      unfinished = messages.pop() ?? '';
      for (const message of messages) {
        /** @type {LogUpdate} */
        const update = JSON.parse(message);
        if (!update.fresh && mine.window) update.lines = [...mine.window.lines, ...update.lines].slice(-mostLines);
        Object.assign(mine, {window: update, error: ''});
      }
      redraw();
    }
  } catch (error) {
    mine.error = words(error);
  }
  mine.reading = false;
  redraw();
}

/** @param {Detail} data @param {Params} params */
export function logCard({logs, exit}, {file = '0', before, after}) {
  const whole = {before: '', after: ''};
  const files =
    logs &&
    logs.length > 1 &&
    h(
      '.choices',
      ['Output', 'Errors'].map((name, i) =>
        h('a', {href: changed({...whole, file: i}), 'aria-current': file === String(i)}, name),
      ),
    );
  const aside = [h('span.muted.clip.path', {title: logs?.[Number(file)]}, logs?.[Number(file)]), files];
  const window = log?.window;
  if (!window || window.lines.length + window.open.spans.length === 0) {
    const blank = exit ? 'The job wrote nothing here.' : 'Nothing is written yet.';
    return card('Log', aside, h('div', {id: 'log'}, note(log?.error || (window ? blank : 'Opening the log…'))));
  }
  const start = (window.lines[0] ?? window.open).at;
  /** @param {string} id @param {string} label @param {import('./calls.js').Values} to */
  const move = (id, label, to) => h('a.button', {key: id, id, href: changed({...whole, ...to})}, label);
  const moves = [
    start > 0 && [move('log-start', 'Start', {after: 0}), move('log-earlier', 'Earlier', {before: start})],
    window.more && move('log-later', 'Later', {after: window.open.at}),
    Boolean(before || after) && move('log-end', 'End', {}),
  ];
  return card('Log', aside, text(window, !after), moves.some(Boolean) && h('footer', h('.buttons', moves)));
}

/** What each element shows, and the lines that it has. @type {WeakMap<Element, LogUpdate>} */
const shown = new WeakMap();

/** @param {LogLine} line */
function lineElement({spans}) {
  const row = document.createElement('div');
  for (const span of spans) {
    const className = `${span.colour ? `colour${span.colour}` : ''}${span.bold ? ' bold' : ''}`;
    row.append(className ? Object.assign(document.createElement('span'), {className, textContent: span.text}) : span.text);
  }
  return row;
}

/** Lines that stay keep their elements, and so the reader's selection. @param {LogUpdate} window @param {boolean} atEnd whether to begin there */
const text = (window, atEnd) =>
  h('pre.log', {
    id: 'log',
    key: log?.key,
    tabindex: 0,
    'aria-label': 'The log',
    /** @param {HTMLElement} element */
    draw(element) {
      const old = shown.get(element);
      if (old === window) return;
      shown.set(element, window);
      const follows = old ? element.scrollHeight - element.scrollTop - element.clientHeight < 8 : atEnd;
      const gone = old?.lines.indexOf(window.lines[0]) ?? -1;
      const kept = old && gone >= 0 ? old.lines.length - gone : 0;
      [...element.children].forEach((row, i) => {
        if (i < gone || i >= gone + kept) row.remove();
      });
      element.append(...[...window.lines.slice(kept), ...(window.open.spans.length ? [window.open] : [])].map(lineElement));
      if (follows) element.scrollTop = element.scrollHeight;
    },
  });
