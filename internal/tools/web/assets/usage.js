// Usage by account, as a tree, and by user.

import {get} from './calls.js';
import {h} from './dom.js';
import {count, moment, percent} from './format.js';
import {card, choices, empty, heading, meter, stat, table} from './parts.js';

/** @param {number} seconds */
const hours = seconds => (seconds < 360000 ? (seconds / 3600).toFixed(2) : count(Math.round(seconds / 3600)));

/** @typedef {UsageEntry & {depth: number}} Line */

/** @param {UsageEntry[] | null} entries @param {number} depth @returns {Line[]} */
const lines = (entries, depth = 0) => entries?.flatMap(entry => [{...entry, depth}, ...lines(entry.parts, depth + 1)]) ?? [];

/** @type {Page<UsagePage>} */
export const usage = {
  load: params => get('usage', {window: params.window}),
  ages: () => true,
  view({from, to, whole, users}, params) {
    const byUser = params.by === 'user';
    const accounts = lines(whole.parts);
    const rows = byUser ? lines(users) : accounts;
    /** @param {'cpu' | 'gpu'} kind @param {string} label @returns {Column<Line>[]} */
    const columns = (kind, label) =>
      whole[kind]
        ? [
            {name: `${label} hours`, class: 'number', cell: row => hours(row[kind])},
            {
              name: 'Share',
              class: 'long extra',
              cell: row =>
                h(
                  '.gauge',
                  {class: `${kind}${row.user && !byUser ? ' minor' : ''}`},
                  meter(row[kind], whole[kind]),
                  h('span.muted', percent(row[kind], whole[kind])),
                ),
            },
          ]
        : [];
    /** @type {Column<Line>} */
    const name = {
      name: byUser ? 'User' : 'Account and user',
      cell: row => h(row.user ? 'span' : 'b', {style: `padding-left:${row.depth * 1.2}em`}, row.name || 'No account'),
    };
    return [
      heading(
        'Usage',
        h('span.muted', {id: 'dates'}, `${moment(from)} to ${moment(to)}`),
        choices('window', params.window ?? 604800, [
          [86400, 'Day'],
          [604800, 'Week'],
          [2592000, '30 days'],
          [31536000, 'Year'],
        ]),
      ),
      h(
        '.stats',
        stat('CPU hours', hours(whole.cpu), 'held by jobs'),
        whole.gpu > 0 && stat('GPU hours', hours(whole.gpu), 'held by jobs'),
        stat('Accounts', count(accounts.filter(row => !row.user && row.parts?.some(part => part.user)).length), 'with jobs'),
        stat('Users', count(users?.length ?? 0), 'with jobs'),
      ),
      card(
        'Who used it',
        choices('by', params.by ?? '', [
          ['', 'By account'],
          ['user', 'By user'],
        ]),
        rows.length
          ? table([name, ...columns('cpu', 'CPU'), ...columns('gpu', 'GPU')], rows)
          : empty('No usage in that time', 'Jobs count from the moment that they start.'),
      ),
    ];
  },
};
