// The map of the nodes: named tiles for a small cluster, and a canvas of cells for a large one.

import {h} from './dom.js';
import {count, plural, share} from './format.js';
import {href, tipped} from './parts.js';

const mostTiles = 400;

const kinds = {idle: 'Idle', mixed: 'Partly used', allocated: 'Full', transit: 'Transit', reserved: 'Reserved', drained: 'Drained', down: 'Down'};
const aliases = {completing: 'allocated', draining: 'drained', maint: 'reserved'};

function kindOf({state}) {
  const kind = aliases[state] ?? state;
  return kind in kinds ? kind : 'down';
}

export function legend(nodes) {
  const counts = {};
  for (const node of nodes) counts[kindOf(node)] = (counts[kindOf(node)] ?? 0) + 1;
  return h('.legend', Object.entries(kinds).map(([kind, label]) => counts[kind] && h('span', h('i', {class: kind}), label, h('span.muted', count(counts[kind])))),
    nodes.some(node => node.mine) && h('span', h('i.mine'), 'Yours'));
}

const describe = node => node && [
  `${node.name}: ${node.state.replace('*', ', not responding')}`, node.reason,
  `${node.usedCpus ?? 0} of ${plural(node.cpus, 'CPU')} in use`, node.gpus && `${node.usedGpus ?? 0} of ${plural(node.gpus, 'GPU')} in use`,
  node.job && (node.jobs > 1 ? plural(node.jobs, 'job') : `Job ${node.job}`),
];

const target = node => node.job && node.jobs === 1 ? href('job', {job: node.job}) : href('queue', {node: node.name});

export function nodeMap({nodes, sections}) {
  const cells = sections.reduce((sum, section) => sum + section.nodes.length, 0);
  const draw = cells > mostTiles ? canvas : tiles;
  const figure = section => h('figure', {class: cells > mostTiles && !section.columns && section.nodes.length > 256 && 'wide'},
    h('figcaption', section.title), draw(section.nodes.map(i => nodes[i]), section.columns, cells));
  const rows = [];
  sections.forEach((section, i) => sections[i - 1]?.followed ? rows.at(-1).push(figure(section)) : rows.push([figure(section)]));
  return h('.map', rows.map(row => row.length > 1 ? h('.planes', row) : row));
}

/** A long name keeps its last part, as the caption says the rest. */
const shorten = name => name.length > 8 ? name.split(/[-_.]/).pop().slice(-8) : name;

const tiles = (nodes, columns) => h('.tiles', {style: columns ? `display:grid;grid-template-columns:repeat(${columns},auto)` : null}, nodes.map(tile));

/** Jobs with nearby ids get different blues, so that the shape of each shows. */
function shadeOf(node) {
  if (node.jobs !== 1 || !node.job) return '';
  const id = parseInt(node.job);
  return `--shade:${(id % 3 - 1.3) * 0.08};--turn:${(id * 2 % 5 - 2.5) * 8}`;
}

function tile(node) {
  if (!node) return h('span.tile.gap');
  const props = {href: target(node), class: kindOf(node) + (node.mine ? ' mine' : ''), style: `--used:${share(node.usedCpus ?? 0, node.cpus)}%;${shadeOf(node)}`};
  return h('a.tile', {...props, 'aria-label': describe(node).filter(Boolean).join(', '), ...tipped(() => describe(node))},
    h('b', shorten(node.name)), h('small', node.job ? (node.jobs > 1 ? `${node.jobs} jobs` : `#${node.job}`) : kinds[kindOf(node)].toLowerCase()),
    node.gpus > 0 && h('.pips', Array.from({length: Math.min(node.gpus, 16)}, (_, i) => h('i', {class: i < node.usedGpus && 'on'}))));
}

function canvas(nodes, columns, cells) {
  const pitch = cells > 4000 ? 8 : 14;
  const width = element => columns || (nodes.length > 256 ? Math.floor(element.parentNode.clientWidth / pitch) : Math.min(nodes.length, 16));
  const under = ({offsetX, offsetY, currentTarget}) => nodes[Math.floor(offsetY / pitch) * width(currentTarget) + Math.floor(offsetX / pitch)];
  return h('canvas', {
    role: 'img', 'aria-label': plural(nodes.length, 'node'), ...tipped(event => describe(under(event))),
    onclick: event => under(event) && (location.hash = target(under(event))),
    draw(element) {
      const across = width(element), colours = palette(), shown = nodes.map(node => node && kindOf(node)), mine = nodes.map(node => node?.mine && 'mine');
      const picture = [across, pitch, devicePixelRatio, colours.idle, shown, mine].join();
      if (element.picture === picture) return;
      element.picture = picture;
      const size = [across * pitch, Math.ceil(nodes.length / across) * pitch];
      [element.width, element.height] = size.map(n => n * devicePixelRatio);
      element.style.width = `${size[0]}px`;
      const pen = element.getContext('2d');
      pen.scale(devicePixelRatio, devicePixelRatio);
      // Changing the pen's colour costs more than a square.
      for (const [kind, colour] of Object.entries(colours)) {
        const inset = kind === 'mine' ? pitch / 2 - 2 : 0, side = pitch - 1 - 2 * inset;
        pen.fillStyle = colour;
        (kind === 'mine' ? mine : shown).forEach((its, i) => {
          if (its === kind) pen.fillRect(i % across * pitch + inset, Math.floor(i / across) * pitch + inset, side, side);
        });
      }
    },
  });
}

/** The style sheet's colours, read once for all the canvases of one drawing. */
let colours;
function palette() {
  if (colours) return colours;
  const probe = document.body.appendChild(document.createElement('i'));
  colours = Object.fromEntries([...Object.keys(kinds), 'mine'].map(kind => {
    probe.style.color = `var(--${kind})`;
    return [kind, getComputedStyle(probe).color];
  }));
  probe.remove();
  queueMicrotask(() => { colours = null; });
  return colours;
}
