// Lays out what `sluice why` says.

import {href} from './calls.js';
import {h} from './dom.js';
import {card, tone} from './parts.js';

/** @param {string} job */
const link = job => h('a', {href: href('job', {job})}, job);

/** @param {Worded} why @param {string} state */
export const headline = (why, state) => h('p.callout', {key: 'cause', id: 'cause', class: tone(state)}, why.headline);

/** A fact's text, in which each job that it names is a link. @param {{text: string, jobs: string[] | null}} fact */
const linked = ({text, jobs}) => text.split(/( |^)(?=\d)(\S+)(?= \()/).map(part => (jobs?.includes(part) ? link(part) : part));

/** @param {Worded} why @param {string} name the card's @param {Child} [remark] */
export const reasons = ({facts, dependsOn, remedies}, name, remark) =>
  Boolean(facts || dependsOn || remark) &&
  card(
    name,
    null,
    Boolean(facts || dependsOn) &&
      h(
        'dl.facts',
        {id: 'why'},
        dependsOn && [
          h('dt', 'Depends on'),
          h(
            'dd',
            dependsOn.map(job => [link(job), ' ']),
          ),
        ],
        facts?.map(fact => [h('dt', fact.label), h('dd', linked(fact))]),
        remedies && [
          h('dt.whole', 'Any one of these would start it now'),
          remedies.map(remedy => [h('dt', h('code', remedy.option)), h('dd', h('code', remedy.command))]),
        ],
      ),
    remark,
  );
