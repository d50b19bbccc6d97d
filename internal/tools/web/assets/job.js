// A job's page: why it waits, what it used, its log, steps and traffic, and what can be done to it.

import {h} from './dom.js';
import {bytes, count, duration, limit, moment, percent, plural, title} from './format.js';
import {followLog, logView, stopLog} from './log.js';
import {badge, card, choices, get, href, meter, redraw, refresh, route, stat, table, tipped, tone, words} from './parts.js';

/** The heat map of the step that key names. */
let heat = {};

/** The scheduler's explanation of the wait that key names. It is asked again when the wait changes, and else at most every few seconds. */
let reasons = {};

async function loadReasons(data) {
  const key = [data.ref, data.reason, data.cause].join();
  if (reasons.key === key && (reasons.asking || Date.now() - reasons.at < 4000)) return;
  const mine = reasons = {key, asking: true, lines: reasons.key === key ? reasons.lines : null};
  mine.lines = await get('why', {job: data.ref}).catch(error => ['', words(error)]);
  Object.assign(mine, {asking: false, at: Date.now()});
  redraw();
}

export const job = {
  async load(params) {
    const data = await get('job', {job: params.job});
    const key = [data.ref, data.run, data.traffic].join();
    if (data.traffic && heat.key !== key) heat = {key, ...await get('traffic', {job: data.ref}).catch(error => ({error}))};
    if (data.state === 'PENDING') loadReasons(data);
    if (data.logs && route().params.job === params.job && !document.hidden) followLog(data.ref, data.run, params.file ?? 0);
    // The log comes a moment after the start, and no event tells of it.
    if (data.state === 'RUNNING' && data.elapsed < 3) setTimeout(refresh, 500);
    return data;
  },
  leave: stopLog,
  tick: data => data.exit || refresh(),
  view: (data, params) => [
    h('.heading', h('h1', h('span.muted', data.label), h('span.clip', {id: 'name', title: data.name}, data.name), h('span', {id: 'state'}, badge(data.state))),
      h('.buttons', data.actions?.map(action => h('button', {key: action, id: action, class: action === 'cancel' && 'danger', onclick: () => act(data, action)}, action === 'cancel' ? 'Cancel job' : title(action))))),
    h('.column', explanation(data), use(data)),
    h('.pair.lean',
      h('.column', data.logs && card('Log', logChoice(data, params), logView()), steps(data), data.traffic && traffic(data), data.state === 'PENDING' && why(),
        !data.logs && !data.steps && data.state !== 'PENDING' && card('Log', null, h('p.note.muted', 'This job has written no log.'))),
      card('Details', null, facts(data))),
  ],
};

const warnings = {cancel: 'It leaves the queue, and its processes are stopped.', requeue: 'Its processes are stopped, and it starts again from the beginning.'};

async function act(data, action) {
  if (warnings[action] && !await confirmed(`${title(action)} job ${data.label}?`, warnings[action], `${title(action)} job`)) return;
  try {
    await get('act', {job: data.ref, action}, {method: 'POST'});
  } catch (error) {
    const toast = Object.assign(document.getElementById('toast'), {textContent: words(error), hidden: false});
    clearTimeout(toast.timer);
    toast.timer = setTimeout(() => { toast.hidden = true; }, 8000);
  }
  refresh();
}

function confirmed(...texts) {
  const dialog = document.getElementById('confirm');
  dialog.querySelectorAll('h2, p, .danger').forEach((element, i) => { element.textContent = texts[i]; });
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise(resolve => { dialog.onclose = () => resolve(dialog.returnValue === 'yes'); });
}

function explanation(data) {
  const text = data.state === 'PENDING' ? data.reason && `Waits (${data.reason})${data.cause && `: ${data.cause}`}` : data.cause && `${title(data.state)}: ${data.cause}`;
  return [text ? h('p.callout', {class: tone(data.state), id: 'cause'}, text) : null,
    data.use?.advice && h('p.callout.done', 'Next time, try ', h('code', data.use.advice.join(' ')))];
}

/** `sluice why` indents a label or an option, then a gap, then what it says of it. */
function why() {
  if (!reasons.lines) return card('Why it waits', null, h('p.note.muted', 'Asking the scheduler…'));
  const lines = reasons.lines.slice(1).map(line => {
    const [, label, text] = line.match(/^ {2}(\S+) {2,}(.*)/) ?? [];
    if (!label) return h('dt.whole', line);
    return label.endsWith(':') ? [h('dt', label.slice(0, -1)), h('dd', text)] : [h('dt', h('code', label)), h('dd', h('code', text))];
  });
  return card('Why it waits', null, lines.length ? h('dl.facts', lines) : h('p.note.muted', 'The scheduler has nothing to add.'));
}

function use({use, elapsed, limit: allowed, state}) {
  if (state === 'PENDING') return null;
  return h('.stats', stat('Time', duration(elapsed), allowed > 0 ? `of ${duration(allowed)}` : 'with no limit', meter(elapsed, allowed)),
    use && [
      stat('CPU', percent(use.cpuSeconds, use.heldCpuSeconds), `${duration(use.cpuSeconds)} of ${duration(use.heldCpuSeconds)} held`, meter(use.cpuSeconds, use.heldCpuSeconds)),
      stat('Peak memory', bytes(use.peakBytes), `of ${bytes(use.heldBytes)} held`, meter(use.peakBytes, use.heldBytes)),
    ], use?.gpu && [
      use.gpu.load >= 0 && stat('GPU load', percent(use.gpu.load, 100), `${+use.gpu.wattHours.toFixed(1)} Wh drawn`, meter(use.gpu.load, 100)),
      stat('Peak GPU memory', bytes(use.gpu.peakBytes), use.gpu.heldBytes ? `of ${bytes(use.gpu.heldBytes)} held` : 'on one GPU', meter(use.gpu.peakBytes, use.gpu.heldBytes)),
    ]);
}

const logChoice = ({logs}, {file = 0}) => [h('span.muted.clip.path', {title: logs[file]}, logs[file]), logs.length > 1 && choices('file', file, [[0, 'Output'], [1, 'Errors']])];

const steps = data => data.steps && card('Steps', data.stepCount > data.steps.length && h('span.muted', `The last ${data.steps.length} of ${count(data.stepCount)}`), table([
  {name: 'Step', cell: step => step.id},
  {name: 'Name', cell: step => h('span.clip', step.name)},
  {name: 'State', cell: step => badge(step.state)},
  {name: 'Nodes', cell: step => h('span.clip', {title: step.nodes}, step.nodes)},
  {name: 'Tasks', class: 'number', cell: step => count(step.tasks)},
  {name: 'Time', class: 'number', cell: step => duration(step.elapsed)},
  {name: 'CPU', class: 'number', cell: step => step.memory ? duration(step.cpu) : '–'},
  {name: 'Memory', class: 'number', cell: step => step.memory ? bytes(step.memory) : '–'},
  {name: 'Exit', class: 'number muted', cell: step => step.exit},
], data.steps));

function facts(data) {
  const waits = data.state === 'PENDING', time = unix => unix && moment(unix, true);
  const size = [plural(data.nodes, 'node'), plural(data.cpus, 'CPU'), data.gpus && plural(data.gpus, 'GPU'), data.memoryMib && bytes(data.memoryMib * 2 ** 20)];
  return h('dl.facts', Object.entries({
    'User': data.user, 'Account': data.account, 'Partition': data.partition, 'QOS': data.qos,
    'Array': data.array && h('a', {href: href(data.exit ? 'history' : 'queue', {q: `${data.array}_`})}, `All tasks of ${data.array}`),
    [waits ? 'Asks for' : 'Size']: size.filter(Boolean).join(', '), [waits ? 'Planned on' : 'Nodes']: data.where, 'Transit': data.transit,
    'Time limit': limit(data.limit), 'Priority': waits && count(data.priority), 'Submitted': time(data.submitted),
    [waits ? 'Starts by' : 'Started']: time(data.start), [data.exit ? 'Ended' : 'Ends by']: time(data.end), 'Exit': data.exit, 'Requeued': data.run && plural(data.run, 'time'),
    'Comment': data.comment, 'Folder': data.workDir && h('code', data.workDir), 'Command': data.command && h('code', data.command),
  }).filter(([, value]) => value).map(([name, value]) => [h('dt', name), h('dd', value)]));
}

function traffic(data) {
  const name = `Traffic of step ${data.traffic}`;
  if (!heat.bytes) return card(name, null, h('p.note.muted', heat.error && words(heat.error)));
  const {bytes: cells, span, ranks} = heat, side = cells.length, most = Math.max(1, ...cells.flat());
  const who = i => span > 1 ? `ranks ${i * span}–${Math.min(ranks, (i + 1) * span) - 1}` : `rank ${i}`;
  const tip = ({target}) => {
    const [from, to] = [target.props.y, target.props.x];
    return target.localName === 'rect' && [`From ${who(from)} to ${who(to)}`, bytes(cells[from][to])];
  };
  // The margin and the labels keep their size, however many cells there are.
  const margin = side / 8, every = Math.ceil(side / 8), marks = [...cells.keys()].filter(i => i % every === 0);
  return card(name, h('span.muted', plural(ranks, 'rank')), h('.heat',
    h('svg', {id: 'heat', viewBox: `${-margin} ${-margin / 2} ${side + margin} ${side + margin / 2}`, 'font-size': side / 28, role: 'img', 'aria-label': 'Bytes sent between ranks', ...tipped(tip)},
      marks.map(i => [h('text', {x: i + 0.5, y: -margin / 4}, i * span), h('text', {x: -margin / 2, y: i + 0.5}, i * span)]),
      cells.map((row, y) => row.map((n, x) => h('rect', {x, y, width: 0.95, height: 0.95, class: !n && 'none', opacity: n ? 0.25 + 0.75 * n / most : 1})))),
    h('p.muted', `Rows send and columns receive. The strongest colour is ${bytes(most)}.`)));
}
