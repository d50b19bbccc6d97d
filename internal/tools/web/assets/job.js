// The page of a job's run: why it waits, what it used, its log, steps and traffic, and what can be done to it.

import {buttons} from './actions.js';
import {Aside, get, href, refresh, route} from './calls.js';
import {chart} from './chart.js';
import {h} from './dom.js';
import {bytes, count, duration, limit, mebibytes, moment, percent, plural, title} from './format.js';
import {stateAndRun} from './jobs.js';
import {followLog, logCard, stopLog} from './log.js';
import {badge, card, clipped, facts, heading, meter, nodeLink, note, pageOf, stat, table} from './parts.js';
import {trafficCard, wantTraffic} from './traffic.js';
import {headline, reasons} from './why.js';

/** The scheduler's explanation of a wait. @type {Aside<Worded>} */
const why = new Aside('why', 4000);

/** @param {Detail} data */
const waits = data => data.state === 'PENDING';

/** @type {Page<Detail>} */
export const job = {
  async load(params) {
    /** @type {Detail} */
    const data = await get('job', {job: params.job, run: params.run});
    // With the reason among its parameters, it is asked again at once when that changes.
    if (waits(data)) why.want({job: data.ref, reason: data.reason, start: data.start});
    // The viewer may have chosen another step while this was on its way.
    if (route().params.job === params.job) wantTraffic(data, route().params);
    if (data.logs && route().params.job === params.job && !document.hidden) followLog(data, params);
    // The log comes a moment after the start, and no event tells of it.
    if (data.state === 'RUNNING' && data.elapsed < 3) setTimeout(refresh, 1000);
    return data;
  },
  leave: stopLog,
  ages: data => !data.exit,
  view(data, params) {
    const worded = (waits(data) && why.value) || data.why;
    const asking = waits(data) && !why.value && note(why.error || 'Asking the scheduler…');
    return [
      heading(
        [
          h('span.muted', data.label),
          h('span.clip', {id: 'name', title: data.name}, data.name),
          h('span', {id: 'state'}, stateAndRun(data)),
        ],
        buttons(data.actions, data.ref, `job ${data.label}`, {cancel: 'Cancel job'}),
      ),
      headline(worded, data.state),
      data.use?.advice && h('p.callout.done', 'Next time, try ', h('code', data.use.advice.join(' '))),
      use(data),
      curves(data),
      h(
        '.pair.lean',
        {key: 'rest'},
        h(
          '.column',
          reasons(worded, waits(data) ? 'Why it waits' : 'What happened', asking),
          data.logs
            ? logCard(data, params)
            : !waits(data) && card('Log', null, note(data.start ? 'This job has no log.' : 'This job never ran.')),
          steps(data),
          trafficCard(data, params),
        ),
        h('.column', card('Details', null, details(data)), runs(data)),
      ),
    ];
  },
};

/** @param {Detail} data */
function use(data) {
  const {use: used, elapsed, limit: allowed} = data;
  if (waits(data) || !data.start) return null;
  const gpu = used?.gpu;
  return h(
    '.stats',
    {key: 'use'},
    stat('Time', duration(elapsed), allowed > 0 ? `of ${duration(allowed)}` : 'with no limit', meter(elapsed, allowed)),
    used && [
      stat(
        'CPU',
        percent(used.cpuSeconds, used.heldCpuSeconds),
        `${duration(used.cpuSeconds)} of ${duration(used.heldCpuSeconds)} held`,
        meter(used.cpuSeconds, used.heldCpuSeconds),
      ),
      stat('Peak memory', bytes(used.peakBytes), `of ${bytes(used.heldBytes)} held`, meter(used.peakBytes, used.heldBytes)),
    ],
    gpu && [
      gpu.load >= 0 && stat('GPU load', percent(gpu.load, 100), `${+gpu.wattHours.toFixed(1)} Wh drawn`, meter(gpu.load, 100)),
      stat(
        'Peak GPU memory',
        bytes(gpu.peakBytes),
        gpu.heldBytes ? `of ${bytes(gpu.heldBytes)} held` : 'on one GPU',
        meter(gpu.peakBytes, gpu.heldBytes),
      ),
    ],
  );
}

/** Each chart's top is what the job holds, or what it used if that is more. @param {Detail} data */
function curves({curve, cpus, memoryMib, gpus}) {
  if (!curve) return null;
  /** @param {string} name @param {string} kind @param {number[]} values @param {number} held @param {(n: number) => string} say */
  const one = (name, kind, values, held, say) => {
    const most = Math.max(held, ...values);
    return card(
      name,
      null,
      chart(`${name} over the run`, curve.times, [{kind, values, most, say}], [say(most), say(most / 2), '0']),
    );
  };
  /** @param {number} n */
  const rounded = n => count(+n.toFixed(1));
  return h(
    '.charts',
    {key: 'curves', id: 'curves'},
    one('CPUs busy', 'cpus', curve.cpus, cpus, rounded),
    one('Memory', 'memory', curve.memoryMib, memoryMib, mebibytes),
    curve.gpus && one('GPUs busy', 'gpus', curve.gpus, gpus, rounded),
  );
}

/** @param {Detail} data */
const steps = ({steps: all, stepCount}) =>
  all &&
  card(
    'Steps',
    stepCount > all.length && h('span.muted', `The last ${all.length} of ${count(stepCount)}`),
    table(
      [
        {name: 'Step', cell: step => step.id},
        {name: 'Name', cell: step => clipped(step.name)},
        {name: 'State', cell: step => badge(step.state)},
        {name: 'Nodes', class: 'extra', cell: step => clipped(step.nodes)},
        {name: 'Tasks', class: 'number extra', cell: step => count(step.tasks)},
        {name: 'Time', class: 'number', cell: step => duration(step.elapsed)},
        {name: 'CPU', class: 'number extra', cell: step => (step.memory ? duration(step.cpu) : '–')},
        {name: 'Memory', class: 'number extra', cell: step => (step.memory ? bytes(step.memory) : '–')},
        {name: 'Exit', class: 'number muted extra', cell: step => step.exit},
      ],
      all,
    ),
  );

/** @param {Detail} data */
const runs = data =>
  data.runs.length > 1 &&
  card(
    'Runs',
    null,
    h(
      'ol.runs',
      {id: 'runs'},
      data.runs.map((run, i) =>
        h(
          'li',
          h(
            'a',
            {href: pageOf({...run, rerun: i < data.runs.length - 1}), 'aria-current': run.run === data.run},
            `Run ${run.run + 1}`,
          ),
          ` ${title(run.state)}`,
          run.start > 0 && run.state !== 'PENDING' && h('span.muted', `, ${moment(run.start)}`),
        ),
      ),
    ),
  );

/** A waiting job's forecast is left to its explanation, so that the page has one. @param {Detail} data */
function details(data) {
  /** @param {number} unix */
  const time = unix => !waits(data) && unix > 0 && moment(unix, true);
  const size = [
    plural(data.nodes, 'node'),
    plural(data.cpus, 'CPU'),
    data.gpus && plural(data.gpus, 'GPU'),
    data.memoryMib && mebibytes(data.memoryMib),
  ];
  return facts({
    User: data.user,
    Account: data.account,
    Partition: data.partition,
    QOS: data.qos,
    Array: data.inArray > 0 && h('a', {href: href('array', {job: data.inArray})}, `All tasks of ${data.inArray}`),
    [waits(data) || !data.start ? 'Asks for' : 'Size']: size.filter(Boolean).join(', '),
    Nodes: !waits(data) && data.where !== '' && (data.nodes === 1 ? nodeLink(data.where) : data.where),
    Transit: data.transit,
    'Time limit': limit(data.limit),
    Priority: waits(data) && count(data.priority),
    Submitted: moment(data.submitted, true),
    Started: time(data.start),
    [data.exit || !data.start ? 'Ended' : 'Ends by']: time(data.end),
    Exit: data.exit,
    Comment: data.comment,
    Folder: data.workDir && h('code', data.workDir),
    Command: data.command && h('code', data.command),
  });
}
