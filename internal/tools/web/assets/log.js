// Follows a job's log, and shows it as text.

import {h} from './dom.js';
import {bytes} from './format.js';
import {redraw, request, words} from './parts.js';

const mostCharacters = 1 << 19;

/** The log that is followed: {key, text, note, open, stop}. */
let log;

export function stopLog() {
  log?.stop.abort();
  log = null;
}

/** Follows a log, unless it already does. One that could not be read is tried again at each call. */
export function followLog(job, run, file) {
  const key = [job, run, file].join();
  if (log?.key === key && log.open) return;
  const old = log?.key === key ? log : {};
  stopLog();
  log = {text: '', ...old, key, open: true, stop: new AbortController()};
  read(log, {job, file});
}

async function read(mine, params) {
  try {
    const response = await request('log', params, {signal: mine.stop.signal});
    const skipped = Number(response.headers.get('Skipped-Bytes'));
    Object.assign(mine, {text: skipped ? `[${bytes(skipped)} before this are not shown]\n` : '', note: 'Nothing is written yet.'});
    redraw();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let part; !(part = await reader.read()).done;) {
      mine.text = (mine.text + part.value).slice(-mostCharacters);
      redraw();
    }
  } catch (error) {
    mine.note = words(error);
  }
  mine.open = false;
  redraw();
}

/** Drops a terminal's codes, and keeps the last of what a progress bar wrote over itself. */
const plain = text => text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, '').split('\n')
  .map(line => line.split('\r').findLast(Boolean) ?? '').join('\n').replace(/[\0-\x08\x0b-\x1f\x7f]/g, '');

export function logView() {
  if (!log?.text) return h('p.note.muted', {id: 'log'}, log?.note ?? 'Opening the log…');
  const {text, key} = log;
  return h('pre.log', {
    id: 'log', key, tabindex: 0, 'aria-label': 'The log',
    draw(element) {
      if (element.source === text) return;
      const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 8, shown = element.firstChild, next = plain(text);
      // Adding to the text keeps the reader's selection.
      if (shown && next.startsWith(shown.data)) shown.appendData(next.slice(shown.length));
      else element.textContent = next;
      element.source = text;
      if (atEnd) element.scrollTop = element.scrollHeight;
    },
  });
}
