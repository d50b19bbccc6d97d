// Describes elements, and changes the document to match, so that focus, scrolling and selections survive an update.
// Text only ever becomes a text node.

const svgTags = new Set(['svg', 'path', 'line', 'rect', 'text']);

/** @type {WeakMap<Node, Props>} */
const propsOf = new WeakMap();

/** @param {Props | Child} value @returns {value is Props} */
const isProps = value => value?.constructor === Object && !('tag' in /** @type {object} */ (value));

/**
 * h('a.big.quiet', {href}, ...children). The attributes are optional; false and null children are left out.
 * @param {string} selector @param {Props | Child} [first] @param {...Child} children @returns {Tree}
 */
export function h(selector, first, ...children) {
  const [tag, ...classes] = selector.split('.');
  const props = isProps(first) ? first : {};
  if (props.class) classes.push(String(props.class));
  return {
    tag: tag || 'div',
    props: {...props, class: classes.join(' ') || null},
    children: isProps(first) ? children : [first, ...children],
  };
}

/** @param {Child} child @returns {(Tree | string | number)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return child === null || child === undefined || child === false ? [] : [child];
}

/**
 * Makes a parent's children match. A child with a `key` keeps its element when others come or go. One with a `draw` property
 * fills itself in, and a `ref` is given its element at each update.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const wanted = flatten(children);
  const keys = new Set(wanted.map(child => (typeof child === 'object' ? child.props.key : undefined)));
  /** @type {Map<Prop, ChildNode>} */
  const keyed = new Map();
  for (const node of [...parent.childNodes]) {
    const key = propsOf.get(node)?.key;
    if (key === undefined) continue;
    if (keys.has(key)) keyed.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const child of wanted) {
    const [name, key] = typeof child === 'object' ? [child.tag, child.props.key] : ['#text', undefined];
    let node = key === undefined ? next : keyed.get(key);
    keyed.delete(key);
    if (!node || node.nodeName.toLowerCase() !== name || propsOf.get(node)?.key !== key) {
      node = create(name);
      // An element with no key stands in the place of the one that it replaces, so that those after it keep theirs.
      if (next && key === undefined && propsOf.get(next)?.key === undefined) {
        next.replaceWith(node);
        next = node;
      }
    }
    if (node !== next) parent.insertBefore(node, next);
    update(node, child);
    next = node.nextSibling;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} name @returns {ChildNode} */
function create(name) {
  if (name === '#text') return new Text();
  return svgTags.has(name) ? document.createElementNS('http://www.w3.org/2000/svg', name) : document.createElement(name);
}

/** @param {ChildNode} node @param {Tree | string | number} child */
function update(node, child) {
  if (typeof child !== 'object') {
    if (node.nodeValue !== String(child)) node.nodeValue = String(child);
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const old = propsOf.get(node) ?? {};
  const {props} = child;
  for (const name in {...old, ...props}) {
    if (old[name] !== props[name]) assign(element, name, props[name]);
  }
  propsOf.set(node, props);
  if (typeof props.ref === 'function') props.ref(/** @type {never} */ (element));
  if (typeof props.draw === 'function') props.draw(/** @type {never} */ (element));
  else patch(element, child.children);
  if ('value' in props) Reflect.set(element, 'value', props.value);
}

/** @param {HTMLElement} element @param {string} name @param {Prop} value */
function assign(element, name, value) {
  if (['key', 'ref', 'draw', 'value'].includes(name)) return;
  if (name.startsWith('on')) Reflect.set(element, name, value);
  else if (name === 'style') element.style.cssText = String(value ?? '');
  else if (value === null || value === undefined || (value === false && !name.startsWith('aria-'))) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}

/** An element of index.html. @param {string} id */
export const element = id => /** @type {HTMLElement} */ (document.getElementById(id));
