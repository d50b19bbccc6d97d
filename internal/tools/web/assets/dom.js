// Describes elements, and changes the document to match, so that focus, scrolling and selections survive an update.
// Text only ever becomes a text node.

const svgTags = new Set(['svg', 'path', 'line', 'rect', 'text']);

/** h('a.big.quiet', {href}, ...children). The attributes are optional; false and null children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const props = children[0]?.constructor === Object && !children[0].tag ? children.shift() : {};
  if (props.class) classes.push(props.class);
  return {tag: tag || 'div', props: {...props, class: classes.join(' ') || null}, children};
}

/** Makes a parent's children match. An element with a `draw` property fills itself in. */
export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter(child => child != null && child !== false);
  let node = parent.firstChild;
  for (const child of wanted) {
    if (!node || node.localName !== child.tag || node.props?.key !== child.props?.key) {
      const fresh = create(child);
      node ? node.replaceWith(fresh) : parent.append(fresh);
      node = fresh;
    }
    update(node, child);
    node = node.nextSibling;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function create({tag}) {
  if (!tag) return new Text();
  return svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const old = node.props ?? {}, {props} = child;
  for (const name in {...old, ...props}) {
    if (old[name] !== props[name]) assign(node, name, props[name]);
  }
  node.props = props;
  if (props.draw) props.draw(node);
  else patch(node, child.children);
  if ('value' in props && node !== document.activeElement) node.value = props.value;
}

function assign(node, name, value) {
  if (name === 'key' || name === 'draw' || name === 'value') return;
  if (name.startsWith('on')) node[name] = value;
  else if (name === 'style') node.style.cssText = value ?? '';
  else if (value == null || value === false && !name.startsWith('aria-')) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
