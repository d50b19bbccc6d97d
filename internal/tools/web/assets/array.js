// An array's page: its tasks by state, and what can be done to them all.

import {buttons} from './actions.js';
import {Aside, get} from './calls.js';
import {h} from './dom.js';
import {count, plural} from './format.js';
import {columns, rowKey, stateChoices} from './jobs.js';
import {empty, heading, meter, pager, stat, table} from './parts.js';
import {headline} from './why.js';

/** Why the next task waits. @type {Aside<Worded>} */
const why = new Aside('why', 4000);

/** @type {Page<ArrayPage>} */
export const array = {
  async load(params) {
    /** @type {ArrayPage} */
    const data = await get('array', {sort: 'id', ...params});
    if (data.waiting) why.want({job: data.waiting});
    return data;
  },
  ages: data => data.rows.some(row => row.state === 'RUNNING'),
  view(data, params) {
    const {COMPLETED: done = 0, RUNNING: running = 0, PENDING: waiting = 0} = data.states;
    /** @param {string} name @param {number} n @param {string} [remark] */
    const part = (name, n, remark = `of ${count(data.tasks)}`) => stat(name, count(n), remark, meter(n, data.tasks));
    const labels = {
      cancel: 'Cancel array',
      hold: 'Hold waiting tasks',
      release: 'Release waiting tasks',
      retry: `Retry ${plural(data.failed, 'task')}`,
    };
    return [
      heading(
        [h('span.muted', `Array ${data.id}`), h('span.clip', {id: 'name'}, data.name)],
        buttons(data.actions, String(data.id), `all of array ${data.id}`, labels),
      ),
      data.waiting !== '' && why.value && headline(why.value, 'PENDING'),
      h(
        '.stats',
        part('Completed', done),
        part('Not completed', data.failed),
        part('Running', running, data.maxRunning ? `of ${count(data.maxRunning)} allowed at a time` : undefined),
        part('Waiting', waiting),
      ),
      h(
        'section.card',
        {key: 'list'},
        h('header.toolbar', stateChoices(data, params), h('span.muted', `Submitted by ${data.user}`)),
        data.total
          ? [
              table([columns.job, columns.state, columns.start, columns.ran, columns.exit, columns.where], data.rows, {
                key: rowKey,
                sorted: params.sort ?? 'id',
              }),
              pager(data),
            ]
          : empty('No task is in that state'),
      ),
    ];
  },
};
