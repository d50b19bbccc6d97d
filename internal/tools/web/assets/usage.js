// Usage by account, and by user within each.

import {h} from './dom.js';
import {count, percent} from './format.js';
import {card, choices, empty, get, heading, meter, stat, table} from './parts.js';

const windows = [[86400, 'Day'], [604800, 'Week'], [2592000, '30 days'], [31536000, 'Year']];

const hours = seconds => seconds < 360000 ? (seconds / 3600).toFixed(seconds < 3600 ? 2 : 1) : count(Math.round(seconds / 3600));

export const usage = {
  load: params => get('usage', params),
  view(all, params) {
    const rows = all.parts.flatMap(account => [account, ...account.parts]);
    const columns = (kind, label) => all[kind] ? [
      {name: `${label} hours`, class: 'number', cell: row => hours(row[kind])},
      {name: 'Share', class: 'long', cell: row => h('.gauge', {class: `${kind}${row.parts ? '' : ' minor'}`}, meter(row[kind], all[kind]), h('span.muted', percent(row[kind], all[kind])))},
    ] : [];
    const name = {name: 'Account and user', cell: row => row.parts ? h('b', row.name || 'No account') : h('span.inner', row.name)};
    return [
      heading('Usage', choices('window', params.window ?? 604800, windows)),
      h('.stats', stat('CPU hours', hours(all.cpu), 'held by jobs'), all.gpu > 0 && stat('GPU hours', hours(all.gpu), 'held by jobs'),
        stat('Accounts', count(all.parts.length), 'with usage'), stat('Users', count(new Set(rows.filter(row => !row.parts).map(row => row.name)).size), 'with usage')),
      card('By account', null, rows.length ? table([name, ...columns('cpu', 'CPU'), ...columns('gpu', 'GPU')], rows) : empty('No usage in that time', 'Jobs count from the moment that they start.')),
    ];
  },
};
