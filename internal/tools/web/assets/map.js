// The map of the nodes: named tiles for a small cluster, and a canvas of cells for a large one.

import {href} from './calls.js';
import {h} from './dom.js';
import {count, mebibytes, plural, share} from './format.js';
import {tipped} from './tip.js';

/** The most nodes that get tiles, and the most tiles, since a node is drawn once for each of its partitions. */
const [mostNodes, mostTiles] = [400, 1600];

/** @type {Record<string, string>} */
const kinds = {
  idle: 'Idle',
  mixed: 'Partly used',
  allocated: 'Full',
  transit: 'Transit',
  reserved: 'Reserved',
  asleep: 'Powered down',
  drained: 'Drained',
  down: 'Down',
};
/** @type {Record<string, string>} */
const aliases = {completing: 'allocated', draining: 'drained', maint: 'reserved', planned: 'idle'};

/** sinfo's word may end in a sign: ~ and % for a node that is powered down, and * for one that does not respond. @param {Tile} node */
export function kindOf({state}) {
  if (/^idle[~%]/.test(state)) return 'asleep';
  const word = state.replace(/[#!@^-]$/, '');
  const kind = aliases[word] ?? word;
  return kind in kinds ? kind : 'down';
}

/** @param {Tile} node */
export const stateOf = node => node.state.replace('*', ', not responding').replace('~', ', powered down');

/** @param {Tile[]} nodes */
export function legend(nodes) {
  const byKind = Map.groupBy(nodes, kindOf);
  return h(
    '.legend',
    Object.entries(kinds).map(
      ([kind, label]) =>
        byKind.has(kind) && h('span', h('i', {class: kind}), `${label} `, h('span.muted', count(byKind.get(kind)?.length ?? 0))),
    ),
    nodes.some(reservedLater) && h('span', h('i.later'), 'Has a reservation'),
    nodes.some(node => node.mine) && h('span', h('i.mine'), 'Yours'),
  );
}

/** @param {Tile} node */
const reservedLater = node => Boolean(node.reservation) && kindOf(node) !== 'reserved';

/** @param {Tile} node */
const describe = node => [
  `${node.name}: ${stateOf(node)}`,
  node.reason,
  node.reservation && `Reservation ${node.reservation}`,
  `${node.usedCpus ?? 0} of ${plural(node.cpus, 'CPU')} in use`,
  `${mebibytes(node.usedMemory ?? 0)} of ${mebibytes(node.memory)} in use`,
  Boolean(node.gpus) && `${node.usedGpus ?? 0} of ${plural(node.gpus ?? 0, `${node.gpuTypes ?? ''} GPU`.trim())} in use`,
  node.job && jobsOf(node, 'Job '),
];

/** @param {Tile} node @param {string} before */
const jobsOf = (node, before) => ((node.jobs ?? 0) > 1 ? plural(node.jobs ?? 0, 'job') : `${before}${node.job}`);

/** @param {Overview} overview */
export function nodeMap({nodes, sections}) {
  const cells = sections.reduce((sum, section) => sum + section.nodes.length, 0);
  const small = nodes.length <= mostNodes && cells <= mostTiles;
  /** @param {Block} section */
  const figure = section => {
    const members = section.nodes.map(i => nodes[i]);
    return h(
      'figure',
      {class: !small && !section.columns && members.length > 256 && 'wide'},
      h('figcaption', section.title),
      small ? tiles(members, section.columns) : canvas(members, section.columns, cells > 4000 ? 8 : 14),
    );
  };
  /** @type {Tree[][]} */
  const rows = [];
  sections.forEach((section, i) => {
    if (!sections[i - 1]?.followed) rows.push([]);
    rows.at(-1)?.push(figure(section));
  });
  return [
    h(
      '.map',
      rows.map(row => (row.length > 1 ? h('.planes', row) : row)),
    ),
    !small && h('p.note.muted', h('a', {href: href('nodes')}, 'The list of nodes'), ' has their names.'),
  ];
}

/** @param {Tile} node */
const caption = node => (node.job ? jobsOf(node, '#') : kinds[kindOf(node)].toLowerCase());

/** The tiles of a section are all as wide as its longest name or job id, so that none is cut. @param {(Tile | undefined)[]} nodes @param {number} columns */
function tiles(nodes, columns) {
  const width = Math.max(...nodes.map(node => (node ? Math.max(node.name.length, caption(node).length) : 0)));
  return h(
    '.tiles',
    {style: `--width:${width}ch;${columns ? `display:grid;grid-template-columns:repeat(${columns},auto)` : ''}`},
    nodes.map(tile),
  );
}

/** Jobs with nearby ids get different blues, so that the shape of each shows. @param {Tile} node */
function shadeOf(node) {
  if (node.jobs !== 1 || !node.job) return '';
  const id = Number.parseInt(node.job, 10);
  return `--shade:${(id % 3) * -0.07};--turn:${(((id * 2) % 5) - 2.5) * 8}`;
}

/** @param {Tile | undefined} node */
function tile(node) {
  if (!node) return h('span.tile.gap');
  return h(
    'a.tile',
    {
      href: href('node', {node: node.name}),
      class: `${kindOf(node)}${node.mine ? ' mine' : ''}${reservedLater(node) ? ' later' : ''}`,
      style: `--used:${share(node.usedCpus ?? 0, node.cpus)}%;${shadeOf(node)}`,
      'aria-label': describe(node).filter(Boolean).join(', '),
      ...tipped(() => describe(node)),
    },
    h('b', node.name),
    h('small', caption(node)),
    Boolean(node.gpus) &&
      h(
        '.pips',
        Array.from({length: Math.min(node.gpus ?? 0, 16)}, (_, i) => h('i', {class: i < (node.usedGpus ?? 0) && 'on'})),
      ),
  );
}

/** What each canvas shows now. @type {WeakMap<Element, string>} */
const painted = new WeakMap();

/** @param {(Tile | undefined)[]} nodes @param {number} columns @param {number} pitch the pixels from one cell to the next */
function canvas(nodes, columns, pitch) {
  let across = 1;
  /** @param {number} x @param {number} y */
  const under = (x, y) => nodes[Math.floor(y / pitch) * across + Math.floor(x / pitch)];
  return h('canvas', {
    role: 'img',
    'aria-label': plural(nodes.length, 'node'),
    ...tipped(({x, y}) => {
      const node = under(x, y);
      return node && describe(node);
    }),
    /** @param {MouseEvent} event */
    onclick(event) {
      const node = under(event.offsetX, event.offsetY);
      if (node) location.hash = href('node', {node: node.name});
    },
    /** @param {HTMLCanvasElement} element */
    draw(element) {
      across =
        columns ||
        (nodes.length > 256 ? Math.floor((element.parentElement?.clientWidth ?? 0) / pitch) : Math.min(nodes.length, 16));
      paint(element, nodes, Math.max(1, across), pitch);
    },
  });
}

/** @param {HTMLCanvasElement} element @param {(Tile | undefined)[]} nodes @param {number} across @param {number} pitch */
function paint(element, nodes, across, pitch) {
  const colours = palette();
  const fills = nodes.map(node => node && kindOf(node));
  const dots = nodes.map(node => node && (node.mine ? 'mine' : reservedLater(node) && 'later'));
  const picture = [across, pitch, devicePixelRatio, colours.idle, fills, dots].join();
  const pen = element.getContext('2d');
  if (painted.get(element) === picture || !pen) return;
  painted.set(element, picture);
  element.width = across * pitch * devicePixelRatio;
  element.height = Math.ceil(nodes.length / across) * pitch * devicePixelRatio;
  element.style.width = `${across * pitch}px`;
  pen.scale(devicePixelRatio, devicePixelRatio);
  // Changing the pen's colour costs more than a square.
  for (const [kind, colour] of Object.entries(colours)) {
    const inset = kind in kinds ? 0 : pitch / 2 - 2;
    const side = pitch - 1 - 2 * inset;
    pen.fillStyle = colour;
    (inset ? dots : fills).forEach((its, i) => {
      if (its === kind) pen.fillRect((i % across) * pitch + inset, Math.floor(i / across) * pitch + inset, side, side);
    });
  }
}

/** The style sheet's colours, read once for all the canvases of one drawing. @type {Record<string, string> | undefined} */
let knownColours;

function palette() {
  if (knownColours) return knownColours;
  const probe = document.body.appendChild(document.createElement('i'));
  knownColours = Object.fromEntries(
    [...Object.keys(kinds), 'later', 'mine'].map(kind => {
      probe.style.color = `var(--${kind})`;
      return [kind, getComputedStyle(probe).color];
    }),
  );
  probe.remove();
  queueMicrotask(() => {
    knownColours = undefined;
  });
  return knownColours;
}
